// How each kind of result is printed.
// RUN: %eaves -emit=jit %s | FileCheck %s --match-full-lines

func.func @main() -> (tensor<f32>, tensor<2x1x2xi64>, tensor<2xi1>, tensor<2x0xf32>, tensor<3xf32>) {
  %scalar = arith.constant dense<0.1> : tensor<f32>
  %integers = arith.constant dense<[[[1, -2]], [[9007199254740993, 0]]]> : tensor<2x1x2xi64>
  %flags = arith.constant dense<[true, false]> : tensor<2xi1>
  %empty = arith.constant dense<0.0> : tensor<2x0xf32>
  %special = arith.constant dense<[0x7F800000, 0xFF800000, 0xFFC00000]> : tensor<3xf32>
  return %scalar, %integers, %flags, %empty, %special
      : tensor<f32>, tensor<2x1x2xi64>, tensor<2xi1>, tensor<2x0xf32>, tensor<3xf32>
}

//      CHECK: Result Shape: [ ]
// CHECK-NEXT: Data: 0.1000000
// CHECK-NEXT: Result Shape: [ 2 1 2 ]
// CHECK-NEXT: Data: {{\[\[\[}}1, -2]], {{\[\[}}9007199254740993, 0]]]
// CHECK-NEXT: Result Shape: [ 2 ]
// CHECK-NEXT: Data: [1, 0]
// CHECK-NEXT: Result Shape: [ 2 0 ]
// CHECK-NEXT: Data: {{\[\[}}], []]
// CHECK-NEXT: Result Shape: [ 3 ]
// CHECK-NEXT: Data: [inf, -inf, nan]
