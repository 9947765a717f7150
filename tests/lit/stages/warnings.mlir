// Every command reports a schedule whose operation is gone, and a second run does so again.
// RUN: %eaves -emit=kernels -O2 %s 2>&1 >/dev/null | FileCheck %s
// RUN: %eaves run %s 2>&1 >/dev/null | FileCheck %s
// RUN: %eaves run %s 2>&1 >/dev/null | FileCheck %s
// RUN: %eaves inspect %s 2>&1 >/dev/null | FileCheck %s
// RUN: %eaves compile %s -o %t 2>&1 >/dev/null | FileCheck %s
// CHECK: warning: {{.*}}schedule
// CHECK-NOT: warning

// Without constant folding the operation stays.
// RUN: %eaves -emit=kernels %s 2>&1 >/dev/null | count 0

func.func @main() -> tensor<8x8xf32> {
  %a = arith.constant dense<2.0> : tensor<8x8xf32>
  %b = "dlc.add"(%a, %a) {schedule = "tile(d0=4)"}
      : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %b : tensor<8x8xf32>
}
