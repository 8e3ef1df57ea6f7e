"""Reductions, scans and sorts. A row is (header, instance, architectures)."""

ALL = (75, 80, 90)
INSTANCES = [
    ("reduce/reduce.cuh", "fold_rows<Total<Max<BFloat>>, 8, 4>", ALL),
    ("reduce/reduce.cuh", "fold_rows<Mean<BFloat>, 8, 4>", (90,)),
    ("reduce/reduce.cuh", "fold_rows<LogSumExp<float>, 1, 16>", (90,)),
    ("reduce/reduce.cuh", "fold_rows<Position<Min<Complex>>, 2, 1>", (80,)),
    ("reduce/reduce.cuh", "fold_columns<Total<Sum<float>>, 4, 4>", ALL),
    ("reduce/reduce.cuh", "fold_columns<Position<Max<int64_t>>, 1, 16>", (90,)),
    ("reduce/softmax.cuh", "softmax_rows<float, 4, 8>", ALL),
    ("reduce/scan_rows.cuh", "scan_rows<Running<Sum<float>, double>>", ALL),
    ("reduce/scan_rows.cuh", "scan_rows<Ranks<int64_t>>", (90,)),
    ("reduce/scan_columns.cuh", "scan_columns<Running<Min<float>>, 4>", ALL),
    ("reduce/scan_columns.cuh", "scan_columns<RunningProduct<Half, double>, 8>", (75,)),
    ("reduce/scan_complex.cuh", "scan_columns<Running<LogAddExp<Complex>>, 1>", (80,)),
    ("sort/network.cuh", "sort_network<uint16_t>", ALL),
    ("sort/network.cuh", "sort_network<uint64_t>", (75,)),
    ("sort/radix.cuh", "radix_count<uint16_t>", ALL),
    ("sort/radix.cuh", "radix_move<uint64_t>", ALL),
    ("sort/search.cuh", "search_sorted<uint32_t>", ALL),
]
