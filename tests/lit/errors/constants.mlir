// Elements that do not fit their type.
//
// RUN: rm -rf %t && split-file --leading-lines %s %t
// RUN: not %eaves -emit=mlir %t/count.mlir 2>&1 | FileCheck %t/count.mlir
// RUN: not %eaves -emit=mlir %t/ragged.mlir 2>&1 | FileCheck %t/ragged.mlir
// RUN: not %eaves -emit=mlir %t/flat.mlir 2>&1 | FileCheck %t/flat.mlir
// RUN: not %eaves -emit=mlir %t/blob.mlir 2>&1 | FileCheck %t/blob.mlir
// RUN: not %eaves -emit=mlir %t/range.mlir 2>&1 | FileCheck %t/range.mlir
// RUN: not %eaves -emit=mlir %t/fraction.mlir 2>&1 | FileCheck %t/fraction.mlir
// RUN: not %eaves -emit=mlir %t/overflow.mlir 2>&1 | FileCheck %t/overflow.mlir
// RUN: not %eaves -emit=mlir %t/dynamic.mlir 2>&1 | FileCheck %t/dynamic.mlir

//--- count.mlir
func.func @main() {
  // CHECK: count.mlir:[[@LINE+1]]:29: error: this list has 2 elements, but axis 0 of tensor<3xf32> has 3
  %0 = arith.constant dense<[1.0, 2.0]> : tensor<3xf32>
  return
}

//--- ragged.mlir
func.func @main() {
  // CHECK: ragged.mlir:[[@LINE+1]]:39: error: this list has 1 element, but axis 1
  %0 = arith.constant dense<[ [1, 2], [3] ]> : tensor<2x2xi32>
  return
}

//--- flat.mlir
func.func @main() {
  // CHECK: flat.mlir:[[@LINE+1]]:30: error: the elements do not have the rank of tensor<2x2xi32>
  %0 = arith.constant dense<[1, 2, 3, 4]> : tensor<2x2xi32>
  return
}

//--- blob.mlir
func.func @main() {
  // CHECK: blob.mlir:[[@LINE+1]]:30: error: the data has 3 bytes, but tensor<2xi16> has 4
  %0 = arith.constant dense<"0x010203"> : tensor<2xi16>
  return
}

//--- range.mlir
func.func @main() {
  // CHECK: range.mlir:[[@LINE+1]]:29: error: '256' is not a value that tensor<i8> can hold
  %0 = arith.constant dense<256> : tensor<i8>
  return
}

//--- fraction.mlir
func.func @main() {
  // CHECK: fraction.mlir:[[@LINE+1]]:29: error: '1.5' is not a value
  %0 = arith.constant dense<1.5> : tensor<i32>
  return
}

//--- overflow.mlir
func.func @main() {
  // CHECK: overflow.mlir:[[@LINE+1]]:29: error: '1e39' is not a value
  %0 = arith.constant dense<1e39> : tensor<f32>
  return
}

//--- dynamic.mlir
func.func @main() {
  // CHECK: dynamic.mlir:[[@LINE+1]]:36: error: a constant's type cannot have a '?'
  %0 = arith.constant dense<1.0> : tensor<?xf32>
  return
}
