// Every way to write a constant.
//
// RUN: %eaves -emit=mlir %s | FileCheck %s

func.func @constants() -> (tensor<5xf32>, tensor<2xf64>, tensor<2x1xi8>, tensor<2xi16>, tensor<3xi1>,
                           tensor<3xi1>, tensor<0xui8>) {
  // CHECK: dense<[-0.000000e+00, 1.000000e-05, 3.000000e+00, 1.0000001e+00, 0x7FC00001]>
  %0 = arith.constant dense<[-0.0, 1e-05, 3, 0x3F800001, 0x7FC00001]> : tensor<5xf32>
  // CHECK: dense<[2.500000e+01, 2.500000e+01]> : tensor<2xf64>
  %1 = dlc.constant dense<0.25E+2> : tensor<2xf64>
  // CHECK{LITERAL}: dense<[[-128], [-1]]>
  %2 = "dlc.constant"() <{value = dense<[[-128], [255]]> : tensor<2x1xi8>}> : () -> tensor<2x1xi8>
  // CHECK: dense<[258, -2]>
  %3 = "arith.constant"() {value = dense<"0x0201feFF"> : tensor<2xi16>} : () -> tensor<2xi16>
  // CHECK: dense<[true, false, true]>
  %4 = arith.constant dense<[true, false, 1]> : tensor<3xi1>
  // CHECK: dense<[false, true, true]>
  %5 = arith.constant dense<"0x06"> : tensor<3xi1>
  // CHECK: dense<> : tensor<0xui8>
  %6 = arith.constant dense<[]> : tensor<0xui8>
  return %0, %1, %2, %3, %4, %5, %6 : tensor<5xf32>, tensor<2xf64>, tensor<2x1xi8>, tensor<2xi16>,
      tensor<3xi1>, tensor<3xi1>, tensor<0xui8>
}
