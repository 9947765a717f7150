// A GPU's indices have 32 bits only where every step of them fits.

func.func @small(%x: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %y = "dlc.relu"(%x) : (tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %y : tensor<1024x1024xf32>
}

// RUN: %eaves -emit=cuda -O2 --entry small %s | FileCheck %s --check-prefix=SMALL
// SMALL: extern "C" __global__ void __launch_bounds__(256)
// SMALL: const int [[WORKER:worker[0-9]+]] = 256 * task
// SMALL-NOT: int64_t
// SMALL: load_wide(v0, &in1[4 * [[WORKER]]], LANES);

// The threads can be counted in 32 bits, but not their elements.
func.func @large(%x: tensor<65536x65536xf32>) -> tensor<65536x65536xf32> {
  %y = "dlc.relu"(%x) : (tensor<65536x65536xf32>) -> tensor<65536x65536xf32>
  return %y : tensor<65536x65536xf32>
}

// RUN: %eaves -emit=cuda -O2 --entry large %s | FileCheck %s --check-prefix=LARGE
// LARGE: const int [[WORKER:worker[0-9]+]] = 256 * task
// LARGE: load_wide(v0, &in1[4 * (int64_t)[[WORKER]]], LANES);

func.func @any(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = "dlc.relu"(%x) : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// RUN: %eaves -emit=cuda -O2 --entry any %s | FileCheck %s --check-prefix=ANY
// ANY: const int64_t worker{{.*}} * (int64_t)task
