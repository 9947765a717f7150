// What the driver cannot do, it says, and it leaves no file behind.

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "dlc.relu"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// RUN: not %eaves -emit=c --device=cuda %s 2>&1 | FileCheck %s --check-prefix=CUDA
// CUDA: error: the stage 'c' is for the CPU

// RUN: not %eaves -tiling %s 2>&1 | FileCheck %s --check-prefix=STAGE
// STAGE: error: no stage is given
// STAGE: eaves -emit --help

// RUN: %eaves -emit --help | FileCheck %s --check-prefix=HELP
// HELP: mlir-memref
// HELP: -vectorize

// RUN: not %eaves run --optimize=tiling,unroll %s 2>&1 | FileCheck %s --check-prefix=STEP
// STEP: error: --optimize must be {{.*}}, not 'tiling,unroll'

// RUN: rm -rf %t && mkdir %t
// RUN: not env PATH=%t CC=gcc %eaves -emit=llvm %s 2>&1 | FileCheck %s --check-prefix=CLANG
// CLANG: error: LLVM IR comes from clang, which cannot be found

// RUN: not env TMPDIR=%t CC=false %eaves -emit=asm %s -o %t/out.s 2>&1 \
// RUN:     | FileCheck %s --check-prefix=FAILED
// FAILED: error: the C compiler 'false' failed
// RUN: env TMPDIR=%t %eaves -emit=asm %s >/dev/null
// RUN: ls -A %t | count 0
