"""Reductions, scans and sorts. A row is (header, instance, architectures)."""

ALL = (75, 80, 90)
SQUARED_ERROR = (
    "Chain<Step<row::subtract, float, 0, 1, 1>, Step<row::square, float, 2, 2, 2>>,"
    " Input<0, float>, Input<1, float>"
)
INSTANCES = [
    ("reduce/reduce.cuh", "reduce_rows<Total<Max<BFloat>>, 8, 4>", ALL),
    ("reduce/reduce.cuh", "reduce_rows<Mean<BFloat>, 8, 4>", (90,)),
    ("reduce/reduce.cuh", "reduce_rows<LogSumExp<float>, 1, 16>", (90,)),
    ("reduce/reduce.cuh", "reduce_rows<ArgExtreme<Complex, false>, 2, 1>", (80,)),
    ("reduce/reduce.cuh", "reduce_columns<Total<Sum<float>>, 4, 4>", ALL),
    ("reduce/reduce.cuh", "reduce_columns<ArgExtreme<int64_t, true>, 1, 16>", (90,)),
    ("reduce/map_reduce.cuh", f"map_reduce<false, Mean<float>, 4, 4, {SQUARED_ERROR}>", ALL),
    (
        "reduce/map_reduce.cuh",
        f"map_reduce<true, Total<Max<float>>, 1, 16, {SQUARED_ERROR}>",
        (90,),
    ),
    (
        "rowwise/row_program.cuh",
        "row_program<1, 4, Chain<RowSoftmax<TreeOrder<3, 2, 2>, 0>, RowTop<true, kChosen, 1>,"
        " RowTake<1, 2>, RowReduce<TreeOrder<3, 0, 0>, Total<Sum<BFloat>>, false, BFloat, 3>,"
        " RowMap<Step<row::divide, BFloat, 0, 1, 2>, kChosen, 3, 4, 4>>, RowOutputs<5, 2>,"
        " RowInput<Input<0, BFloat>, kWhole, false>>",
        ALL,
    ),
    ("scan/scan_rows.cuh", "scan_rows<Running<Sum<float>, double>>", ALL),
    ("scan/scan_rows.cuh", "scan_rows<Ranks<int64_t>>", (90,)),
    ("scan/scan_columns.cuh", "scan_columns<Running<Min<float>>, 4>", ALL),
    ("scan/scan_columns.cuh", "scan_columns<RunningProduct<Half, double>, 8>", (75,)),
    ("scan/scan_complex.cuh", "scan_columns<Running<LogAddExp<Complex>>, 1>", (80,)),
    ("sort/bitonic_sort.cuh", "bitonic_sort<uint16_t>", ALL),
    ("sort/bitonic_sort.cuh", "bitonic_sort<uint64_t>", (75,)),
    ("sort/radix_sort.cuh", "radix_histogram<uint16_t>", ALL),
    ("sort/radix_sort.cuh", "radix_scatter<uint64_t>", ALL),
    ("sort/radix_select.cuh", "select_digit<uint64_t, false>", (75,)),
    ("sort/radix_select.cuh", "select_digit<uint32_t, true>", ALL),
    ("sort/radix_select.cuh", "write_partition<uint16_t>", ALL),
    ("sort/radix_select.cuh", "write_filtered<uint32_t>", ALL),
    ("sort/search_sorted.cuh", "search_sorted<uint32_t>", ALL),
]
