"""What src/io declares of zlib, against its own header."""

from support.headers import real_header, same_fields, untrue


def test_the_stream_is_zlibs(tmp_path):
    ours = "brazen::io::Deflate::Stream"
    fields = {"input": "next_in", "input_bytes": "avail_in"}
    fields |= {"output": "next_out", "output_bytes": "avail_out"}
    facts = [f"sizeof({ours}) == sizeof(z_stream)", *same_fields(ours, "z_stream", **fields)]
    assert untrue(["io/zlib.h", real_header("zlib.h")], facts, tmp_path) == []
