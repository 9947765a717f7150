// Which outputs may lie in an input's memory, and what the C code then promises its compiler.
// RUN: %eaves -emit=host -O2 %s | grep may | FileCheck %s --implicit-check-not=may
// RUN: %eaves -emit=host -O2 --device=cuda %s | grep may \
// RUN:     | FileCheck %s --check-prefix=GPU --implicit-check-not=may
// RUN: %eaves -emit=c -O2 %s | FileCheck %s --check-prefix=C

func.func @main(%past: tensor<?x8xf32>, %new: tensor<?x2xf32>, %x: tensor<4x4xf32>)
    -> (tensor<?x10xf32>, tensor<4x4xf32>, tensor<4x4xf32>) {
  %present = dlc.concat %past, %new {axis = 1}
      : (tensor<?x8xf32>, tensor<?x2xf32>) -> tensor<?x10xf32>
  %early = dlc.neg %x : tensor<4x4xf32> loc("early")
  %last = dlc.tanh %x : tensor<4x4xf32> loc("last")
  return %present, %early, %last : tensor<?x10xf32>, tensor<4x4xf32>, tensor<4x4xf32>
}

// CHECK: input0 may be overwritten from k1_
// CHECK: input1 may be overwritten from k2_early on
// CHECK: output0 may start at input0 if -{{.*}} + 2 > 0, which skips k0_
// CHECK: output2 may start at input2

// GPU: output0 may start at input0 if

// C:      void k3_last(
// C:      float *out0 =
// C-NEXT: const float *in1 =
