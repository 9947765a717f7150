// The IR after every pass goes to stderr: under either spelling, with the model in the cache, and
// up to a pass that fails.
// RUN: %eaves -emit=jit %s >%t.plain
// RUN: %eaves -emit=jit -dump-ir %s 2>%t.dump | diff - %t.plain
// RUN: FileCheck %s --check-prefixes=CHECK,DONE <%t.dump
// RUN: %eaves -emit=c -mlir-print-ir-after-all %s 2>&1 >/dev/null \
// RUN:     | FileCheck %s --check-prefixes=CHECK,DONE
// RUN: not %eaves -emit=c -dump-ir --schedule 'absent=vector(d0)' %s 2>&1 \
// RUN:     | FileCheck %s --check-prefixes=CHECK,FAILED

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "dlc.add"(%x, %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK: // after order-sums
// CHECK: add
// CHECK: // after plan-memory
// CHECK: k0_
// DONE: // after lower
// DONE: for
// DONE: // after build-host
// DONE: launch k0_
// FAILED-NOT: after lower
// FAILED: error: {{.*}}'absent'
