// Unknown extents are read from the arguments. A temporary lives from its writer to its last reader.
// RUN: %driver -emit=mlir-memref %s | FileCheck %s
// RUN: %driver -emit=mlir-memref -fuse %s | FileCheck %s --check-prefix=FUSED --implicit-check-not=dealloc

func.func @main(%a: tensor<?xf32>) -> tensor<?xf32> {
  %b = "dlc.add"(%a, %a) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %c = "dlc.add"(%b, %a) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %c : tensor<?xf32>
}

// CHECK: [[N:%.+]] = memref.dim %arg0, %c0 : memref<?xf32>
// CHECK: [[B:%.+]] = memref.alloc([[N]])
// CHECK: memref.store {{.*}}, [[B]]
// CHECK: [[C:%.+]] = memref.alloc([[N]])
// CHECK: memref.load [[B]]
// CHECK: memref.dealloc [[B]]
// CHECK: return [[C]] : memref<?xf32>

// FUSED:      arith.addf
// FUSED-NEXT: arith.addf
