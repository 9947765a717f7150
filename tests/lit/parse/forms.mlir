// Short forms, calls and linalg come out as the generic form of dlc, which reads back unchanged.
//
// RUN: %eaves -emit=mlir %s > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: %eaves -emit=mlir %t.mlir | diff %t.mlir -

func.func private @activate(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = dlc.relu %x : tensor<?x4xf32> loc("activation")
  func.return %0 : tensor<?x4xf32>
}

// CHECK-LABEL: func.func @main(
// CHECK-SAME: %arg0: tensor<?x4xf32> {dlc.name = "rows", dlc.dims = ["rows_dim0"]}
// CHECK-SAME: -> (tensor<?x4xf32> {dlc.name = "output_0"}) attributes {dlc.version = 1}
func.func @main(%rows: tensor<?x4xf32>, %w: tensor<4x4xf32>) -> tensor<?x4xf32>
    attributes {llvm.emit_c_interface} {
  %empty = tensor.empty() : tensor<4x4xf32>
  // CHECK-NEXT: %0 = "dlc.matmul"(%arg1, %arg1) : {{.*}} loc("[[@LINE+1]]:13")
  %square = linalg.matmul ins(%w, %w : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%empty : tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: %1 = "dlc.matmul"(%arg0, %0) {schedule = "vector(n)"}
  // CHECK-NEXT: %2 = "dlc.add"(%1, %arg0)
  %sum = linalg.matmul {schedule = "vector(n)"} ins(%rows, %square : tensor<?x4xf32>, tensor<4x4xf32>)
      outs(%rows : tensor<?x4xf32>) -> tensor<?x4xf32>
  // CHECK-NEXT: %3 = "dlc.relu"(%2) : (tensor<?x4xf32>) -> tensor<?x4xf32> loc("activation")
  %out = call @activate(%sum) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  // CHECK-NEXT: return %3 : tensor<?x4xf32>
  return %out : tensor<?x4xf32>
}
