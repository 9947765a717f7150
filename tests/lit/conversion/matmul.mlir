// A sum is carried through its loop as a value, and is fused only where the math mode says so.
// RUN: %driver -emit=mlir-memref --math=repro %s | FileCheck %s --check-prefixes=CHECK,REPRO
// RUN: %driver -emit=mlir-memref --math=strict %s \
// RUN:   | FileCheck %s --check-prefixes=CHECK,STRICT --implicit-check-not=fma
// RUN: %driver -emit=mlir-memref -O2 --isa=avx2 %s \
// RUN:   | FileCheck %s --check-prefix=O2 --implicit-check-not=vector.fma --implicit-check-not=fastmath

func.func @main(%a: tensor<300x200xf32>, %b: tensor<200x45xf32>) -> tensor<300x45xf32> {
  %c = "dlc.matmul"(%a, %b) : (tensor<300x200xf32>, tensor<200x45xf32>) -> tensor<300x45xf32>
  return %c : tensor<300x45xf32>
}

// CHECK:       @main(%arg0: memref<300x200xf32>, %arg1: memref<200x45xf32>) -> memref<300x45xf32>
// CHECK:       memref.reinterpret_cast %arg0 {{.*}} to memref<60000xf32>
// CHECK:       scf.for {{.*}} to %c200 step %c1 iter_args([[SUM:%.+]] = {{.*}}) -> (f32) {
// REPRO:         [[NEXT:%.+]] = math.fma {{.*}}, [[SUM]] : f32
// STRICT:        [[TERM:%.+]] = arith.mulf
// STRICT-NEXT:   [[NEXT:%.+]] = arith.addf [[SUM]], [[TERM]] : f32
// CHECK-NEXT:    scf.yield [[NEXT]] : f32

// O2:     scf.parallel
// O2:       [[PANEL:%rhs.+]] = memref.alloc()
// O2:       iter_args({{.*}}) -> (vector<8xf32>, vector<8xf32>
// O2:         vector.load [[PANEL]]
// O2:         math.fma {{.*}} : vector<8xf32>
// O2:       vector.maskedstore
// O2:       memref.dealloc [[PANEL]]
