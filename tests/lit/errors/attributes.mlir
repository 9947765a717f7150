// The back end trusts these attributes, so none may be wrong.
//
// RUN: rm -rf %t && split-file --leading-lines %s %t
// RUN: not %eaves -emit=mlir %t/past.mlir 2>&1 | FileCheck %t/past.mlir
// RUN: not %eaves -emit=mlir %t/before.mlir 2>&1 | FileCheck %t/before.mlir
// RUN: not %eaves -emit=mlir %t/indices.mlir 2>&1 | FileCheck %t/indices.mlir
// RUN: not %eaves -emit=mlir %t/variable.mlir 2>&1 | FileCheck %t/variable.mlir
// RUN: not %eaves -emit=mlir %t/dimension.mlir 2>&1 | FileCheck %t/dimension.mlir
// RUN: not %eaves -emit=mlir %t/formula.mlir 2>&1 | FileCheck %t/formula.mlir
// RUN: not %eaves -emit=mlir %t/axes.mlir 2>&1 | FileCheck %t/axes.mlir
// RUN: not %eaves -emit=mlir %t/op.mlir 2>&1 | FileCheck %t/op.mlir
// RUN: not %eaves -emit=mlir %t/missing.mlir 2>&1 | FileCheck %t/missing.mlir
// RUN: not %eaves -emit=mlir %t/kind.mlir 2>&1 | FileCheck %t/kind.mlir
// RUN: not %eaves -emit=mlir %t/unknown.mlir 2>&1 | FileCheck %t/unknown.mlir
// RUN: not %eaves -emit=mlir %t/positions.mlir 2>&1 | FileCheck %t/positions.mlir

//--- past.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: past.mlir:[[@LINE+1]]:8: error: 'dlc.view' op reads out of bounds: {{.*}} runs from 1 to 4
  %0 = dlc.view %a {index = "[i0 + 1]"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- before.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: before.mlir:[[@LINE+1]]:8: error: 'dlc.view' op reads out of bounds: {{.*}} runs from -1 to 1
  %0 = dlc.view %a {index = "[i0 % 3 - 1]"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- indices.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: indices.mlir:[[@LINE+1]]:8: error: 'dlc.view' op requires an index for each axis of its source
  %0 = dlc.view %a {index = "[i0, 0]"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- variable.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: variable.mlir:[[@LINE+1]]:29: error: 'dlc.view' op uses i1, but its result has no such axis
  %0 = dlc.view %a {index = "[i1]"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- dimension.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: dimension.mlir:[[@LINE+1]]:29: error: 'dlc.view' op uses the dimension 'n', which no argument of the entry has
  %0 = dlc.view %a {shape = "[n]", index = "[0]"} : (tensor<4xf32>) -> tensor<?xf32>
  return
}

//--- formula.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: formula.mlir:[[@LINE+1]]:29: error: 'dlc.view' op expected a number, a name or '(' in the formula
  %0 = dlc.view %a {index = "[i0 +]"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- axes.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: axes.mlir:[[@LINE+1]]:8: error: 'dlc.reduce' op has axes = 2, which is out of range for a tensor<4xf32>
  %0 = dlc.reduce %a {op = "add", axes = 2} : (tensor<4xf32>) -> tensor<f32>
  return
}

//--- op.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: op.mlir:[[@LINE+1]]:8: error: 'dlc.scan' op requires 'op' to be add,
  %0 = dlc.scan %a {op = "sub", axis = 0} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- missing.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: missing.mlir:[[@LINE+1]]:8: error: 'dlc.concat' op requires the attribute 'axis'
  %0 = dlc.concat %a  : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- kind.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: kind.mlir:[[@LINE+1]]:30: error: the attribute 'axis' must be an integer
  %0 = dlc.concat %a {axis = "0"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- unknown.mlir
func.func @main(%a: tensor<4xf32>) {
  // CHECK: unknown.mlir:[[@LINE+1]]:31: error: 'dlc.relu' op has no attribute 'shedule'
  %0 = dlc.relu %a {shedule = "vector(d0)"} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

//--- positions.mlir
func.func @main(%a: tensor<4xf32>, %b: tensor<2xf32>) {
  // CHECK: positions.mlir:[[@LINE+1]]:8: error: 'dlc.gather' op requires positions of type i64
  %0 = "dlc.gather"(%a, %b) {index = "[?]"} : (tensor<4xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}
