// The results go to stdout and the time to stderr, with naive loops and with every step.
// RUN: %eaves -emit=jit %s 2>%t.err | FileCheck %s --match-full-lines --strict-whitespace
// RUN: FileCheck %s --check-prefix=TIME <%t.err
// RUN: %driver %s --O2 --emit jit -o %t.out | count 0
// RUN: FileCheck %s --match-full-lines --strict-whitespace <%t.out

func.func @main() -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %a = arith.constant dense<[[1.0, -2.0, 0.5], [3.0, 0.25, -1.0]]> : tensor<2x3xf32>
  %b = arith.constant dense<[[2.0, 1.0], [0.5, 4.0], [-3.0, 8.0]]> : tensor<3x2xf32>
  %bias = arith.constant dense<1.5> : tensor<2x2xf32>
  %product = "dlc.matmul"(%a, %b) : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
  %sum = "dlc.add"(%product, %bias) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %result = "dlc.relu"(%sum) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %product, %result : tensor<2x2xf32>, tensor<2x2xf32>
}

//      CHECK:Result Shape: [ 2 2 ]
// CHECK-NEXT:Data: {{\[\[}}-0.5000000, -3.0000000], [9.1250000, -4.0000000]]
// CHECK-NEXT:Result Shape: [ 2 2 ]
// CHECK-NEXT:Data: {{\[\[}}1.0000000, 0.0000000], [10.6250000, 0.0000000]]
//  CHECK-NOT:{{.+}}

// TIME: Execution time: {{[0-9]+\.[0-9]+}} s
