#pragma once

// The whole public API.

#include "brazen/array.h"
#include "brazen/creation.h"
#include "brazen/dtype.h"
#include "brazen/elementwise.h"
#include "brazen/eval.h"
#include "brazen/export.h"
#include "brazen/fast.h"
#include "brazen/indexing.h"
#include "brazen/io.h"
#include "brazen/matmul.h"
#include "brazen/memory.h"
#include "brazen/print.h"
#include "brazen/quantized.h"
#include "brazen/random.h"
#include "brazen/reduce.h"
#include "brazen/shape.h"
#include "brazen/sort.h"
#include "brazen/storage.h"
#include "brazen/stream.h"
#include "brazen/transforms.h"
