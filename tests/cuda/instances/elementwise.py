"""Elementwise chains and copies. A row is (header, instance, architectures)."""

ALL = (75, 80, 90)
INSTANCES = [
    (
        "elementwise.cuh",
        "elementwise<8, Chain<Step<row::sigmoid, BFloat, 0, 0, 0>,"
        " Step<row::astype, Half, 2, 2, 2>, Step<row::multiply, Half, 3, 1, 1>>,"
        " Outputs<Output<0, 4, Half>, Output<1, 2, BFloat>>,"
        " Input<0, BFloat>, Input<1, Half>>",
        ALL,
    ),
    (
        "elementwise_complex.cuh",
        "elementwise<1, Chain<Step<row::logaddexp, Complex, 0, 0, 0>>,"
        " Outputs<Output<0, 1, Complex>>, Input<0, Complex>>",
        ALL,
    ),
    ("copy.cuh", "transpose<uint16_t>", ALL),
    ("copy.cuh", "copies<uint16_t>", ALL),
]
