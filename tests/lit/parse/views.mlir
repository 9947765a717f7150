// A view is proved in range, or checked before each run, or made a gather, which tests each element.
//
// RUN: %eaves -emit=mlir %s | FileCheck %s --implicit-check-not=dlc.check
// RUN: %eaves -emit=mlir --dim n=4 %s | FileCheck %s --check-prefix=BOUND --implicit-check-not=dlc.gather
// RUN: not %eaves -emit=mlir --dim n=2 %s 2>&1 | FileCheck %s --check-prefix=SHORT

func.func @main(%x: tensor<?xf32> {dlc.dims = ["n"]}) -> (tensor<?xf32>, tensor<3xf32>, tensor<?xf32>) {
  // CHECK: "dlc.check"() {left = "-1 * n + 3", relation = "<=", right = "0"
  // CHECK: "dlc.view"(%arg0) {shape = "[n]", index = "[n - i0 - 1]"}
  // BOUND: "dlc.view"(%arg0) {index = "[-1 * i0 + 3]"} : (tensor<4xf32>) -> tensor<4xf32>
  %reversed = dlc.view %x {shape = "[n]", index = "[n - 1 - i0]"} : tensor<?xf32>
  // CHECK: "dlc.view"(%arg0) {index = "[i0]"}
  // SHORT: [[@LINE+1]]:12: error: 'dlc.view' op reads out of bounds
  %three = dlc.view %x {index = "[i0]"} : (tensor<?xf32>) -> tensor<3xf32>
  // CHECK: "dlc.gather"(%arg0, %{{[0-9]+}}) {index = "[?]"}
  %arch = dlc.view %x {shape = "[n]", index = "[i0 * (n - 1 - i0)]"} : tensor<?xf32>
  return %reversed, %three, %arch : tensor<?xf32>, tensor<3xf32>, tensor<?xf32>
}
