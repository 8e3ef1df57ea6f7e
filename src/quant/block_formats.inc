// The formats whose rows are whole blocks that hold their own scales. The columns are those of
// `Format`, and the struct in blocks.h or grid_blocks.h. A new row takes the next free id.
//
//                  id  mode, Block, bits, gguf_type, has_uniform_levels
BRAZEN_BLOCK_FORMAT(21, q4_0, BlockQ4_0, 4, 2, true)
BRAZEN_BLOCK_FORMAT(22, q4_1, BlockQ4_1, 4, 3, true)
BRAZEN_BLOCK_FORMAT(23, q5_0, BlockQ5_0, 5, 6, true)
BRAZEN_BLOCK_FORMAT(24, q5_1, BlockQ5_1, 5, 7, true)
BRAZEN_BLOCK_FORMAT(25, q8_0, BlockQ8_0, 8, 8, true)
BRAZEN_BLOCK_FORMAT(26, q2_k, BlockQ2K, 2, 10, true)
BRAZEN_BLOCK_FORMAT(27, q3_k, BlockQ3K, 3, 11, true)
BRAZEN_BLOCK_FORMAT(28, q4_k, BlockQ4K, 4, 12, true)
BRAZEN_BLOCK_FORMAT(29, q5_k, BlockQ5K, 5, 13, true)
BRAZEN_BLOCK_FORMAT(30, q6_k, BlockQ6K, 6, 14, true)
BRAZEN_BLOCK_FORMAT(31, iq4_nl, BlockIq4Nl, 4, 20, false)
BRAZEN_BLOCK_FORMAT(32, iq4_xs, BlockIq4Xs, 4, 23, false)
BRAZEN_BLOCK_FORMAT(36, iq1_s, BlockIq1S, 1, 19, false)
BRAZEN_BLOCK_FORMAT(37, iq1_m, BlockIq1M, 1, 29, false)
BRAZEN_BLOCK_FORMAT(38, iq2_xxs, BlockIq2Xxs, 2, 16, false)
BRAZEN_BLOCK_FORMAT(39, iq2_xs, BlockIq2Xs, 2, 17, false)
BRAZEN_BLOCK_FORMAT(40, iq2_s, BlockIq2S, 2, 22, false)
BRAZEN_BLOCK_FORMAT(41, iq3_xxs, BlockIq3Xxs, 3, 18, false)
BRAZEN_BLOCK_FORMAT(42, iq3_s, BlockIq3S, 3, 21, false)
BRAZEN_BLOCK_FORMAT(43, tq1_0, BlockTq1_0, 1, 34, true)
BRAZEN_BLOCK_FORMAT(44, tq2_0, BlockTq2_0, 2, 35, true)
BRAZEN_BLOCK_FORMAT(45, nf4, BlockNf4, 4, kNoGgufType, false)
#undef BRAZEN_BLOCK_FORMAT
