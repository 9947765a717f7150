// Every stage, with a dimension left unbound.

func.func @main(%x: tensor<?x24xf32>, %w: tensor<24x40xf32>) -> tensor<?x40xf32> {
  %product = "dlc.matmul"(%x, %w) : (tensor<?x24xf32>, tensor<24x40xf32>) -> tensor<?x40xf32>
  %result = "dlc.relu"(%product) : (tensor<?x40xf32>) -> tensor<?x40xf32>
  return %result : tensor<?x40xf32>
}

// RUN: %eaves -emit=mlir %s | FileCheck %s --check-prefix=GRAPH
// GRAPH: func.func @main({{.*}}tensor<?x24xf32>
// GRAPH: dlc.matmul

// RUN: %eaves -emit=kernels %s | grep -e --schedule | count 2
// RUN: %eaves -emit=kernels -fuse %s | grep -e --schedule | count 1

// RUN: %eaves -emit=mlir-memref %s | FileCheck %s --check-prefix=LOOPS
// LOOPS: memref<?x24xf32>
// LOOPS: scf.for

// RUN: %eaves -emit=c -O2 %s --output=%t.c
// RUN: cc -shared -fPIC %t.c -o %t.so
// RUN: nm -D --defined-only %t.so | FileCheck %s --check-prefix=SYMBOLS
// SYMBOLS: eaves_module

// RUN: env CC=gcc %eaves -emit=llvm -O2 %s | FileCheck %s --check-prefix=LLVM
// LLVM: @eaves_module = {{.*}}constant
// LLVM: define {{.*}}void @k0_

// RUN: %eaves -emit=asm %s -o %t.s
// RUN: cc -c %t.s -o %t.o
// RUN: nm --defined-only %t.o | FileCheck %s --check-prefix=SYMBOLS

// RUN: %eaves -emit=jit %s | FileCheck %s --check-prefix=JIT
// JIT: Result Shape: [ 1 40 ]
