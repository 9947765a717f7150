// Upstream's tools accept the output of every step.
// REQUIRES: mlir
// RUN: %driver -emit=mlir-memref %S/naive.mlir | mlir-opt | FileCheck %s
// RUN: %driver -emit=mlir-memref -O2 %S/naive.mlir | mlir-opt | FileCheck %s
// RUN: %driver -emit=mlir-memref -vectorize %S/dimensions.mlir | mlir-opt | FileCheck %s
// RUN: %driver -emit=mlir-memref -transpose -tiling %S/matmul.mlir | mlir-opt | FileCheck %s
// RUN: %driver -emit=mlir-memref -O2 --isa=neon %S/matmul.mlir | mlir-opt | FileCheck %s

// CHECK: func.func @main({{.*}}) -> memref<
