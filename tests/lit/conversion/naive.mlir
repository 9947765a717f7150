// Without optimisation, an elementwise operation is one plain loop over globals and an allocation.
// RUN: %driver -emit=mlir-memref %s | FileCheck %s

func.func @main() -> tensor<4xf32> {
  %a = arith.constant dense<[0.1, -0.0, 1.0e-45, 16777215.0]> : tensor<4xf32>
  %b = arith.constant dense<[1.5, 0x7F800000, -2.0, 8.0]> : tensor<4xf32>
  %sum = "dlc.add"(%a, %b) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %sum : tensor<4xf32>
}

// CHECK:      memref.global "private" constant @__constant_4xf32 : memref<4xf32>
// CHECK-SAME:   dense<[1.000000e-01, -0.000000e+00, 1.401298e-45, 1.6777215e+07]>
// CHECK-NEXT: memref.global "private" constant @__constant_4xf32_0 : memref<4xf32>
// CHECK-SAME:   dense<[1.500000e+00, 0x7F800000, -2.000000e+00, 8.000000e+00]>
// CHECK-NEXT: func.func @main() -> memref<4xf32> attributes {llvm.emit_c_interface} {
// CHECK:        [[A:%.+]] = memref.get_global @__constant_4xf32 :
// CHECK-NEXT:   [[B:%.+]] = memref.get_global @__constant_4xf32_0 :
// CHECK-NEXT:   // k0_
// CHECK-NEXT:   [[OUT:%.+]] = memref.alloc()
// CHECK-NEXT:   scf.for [[I:%.+]] = %c0 to %c4 step %c1 {
// CHECK-NEXT:     [[X:%.+]] = memref.load [[A]]{{\[}}[[I]]]
// CHECK-NEXT:     [[Y:%.+]] = memref.load [[B]]{{\[}}[[I]]]
// CHECK-NEXT:     [[Z:%.+]] = arith.addf [[X]], [[Y]] : f32
// CHECK-NEXT:     memref.store [[Z]], [[OUT]]{{\[}}[[I]]]
// CHECK-NEXT:   }
// CHECK-NEXT:   return [[OUT]] : memref<4xf32>
