// An error is three lines: its place and message, the source line, and a caret.
//
// RUN: not %eaves -emit=mlir %s 2>&1 | FileCheck --strict-whitespace --match-full-lines -DFILE=%s %s
// RUN: not %eaves run %s 2>&1 | FileCheck --strict-whitespace --match-full-lines -DFILE=%s %s
// RUN: not %eaves inspect %s 2>&1 | FileCheck --strict-whitespace --match-full-lines -DFILE=%s %s

func.func @main() {
  //      CHECK:[[FILE]]:[[@LINE+3]]:17: error: use of the undefined value %nothing
  // CHECK-NEXT:  %0 = dlc.relu %nothing : tensor<f32>
  // CHECK-NEXT:                ^
  %0 = dlc.relu %nothing : tensor<f32>
  return
}
