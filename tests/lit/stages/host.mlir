// The host program of a branch, a loop that grows two tensors, a check and a random state.
// RUN: %eaves -emit=host %s | FileCheck %s
// RUN: %eaves -emit=host -O2 --device=cuda %s | FileCheck %s

// CHECK:      input0 "x": f32[4]
// CHECK:      output0 {{.*}}: f32{{\[}}[[N:extent_[0-9]+]]] in [[RESULT:dynamic[0-9]+]]
// CHECK:      slot0: 8
// CHECK:      advance generator
func.func @main(%x: tensor<4xf32>, %c: tensor<i1>)
    -> (tensor<?xf32>, tensor<?xf32>, tensor<2xui64>) {
  // CHECK-NEXT: launch {{.*}}, tasks 1: writes slot0; reads input1
  // CHECK-NEXT: read [[C:extent_[0-9]+]] from slot0
  // CHECK-NEXT: if [[C]] > 0
  // CHECK-NEXT:   reserve dynamic1: 16
  // CHECK-NEXT:   launch {{.*}}: writes dynamic1; reads input0
  // CHECK-NEXT:   assign dynamic0 <-> dynamic1
  // CHECK-NEXT: else
  // CHECK:      end
  dlc.if %c : (tensor<i1>) -> ()
    %flipped = dlc.neg %x : tensor<4xf32>
  dlc.else %flipped : (tensor<4xf32>) -> ()
  %y = dlc.end %x : tensor<4xf32>

  // CHECK-NEXT: assign [[N]] = 0
  // CHECK-NEXT: loop [[T:iteration_[0-9]+]] while -[[T]] + 4 > 0
  // CHECK:        reserve [[NEXT:dynamic[0-9]+]]: 4 * [[N]] + 4
  // CHECK:        launch {{.*}}: writes [[NEXT]] + 4; reads [[PRESENT:dynamic[0-9]+]]
  // CHECK-NEXT:   extend [[STACK:dynamic[0-9]+]]: 4 * [[T]] + 4
  // CHECK-NEXT:   launch {{.*}}: writes [[STACK]] + 4 * [[T]]; reads dynamic0
  // CHECK-NEXT:   assign [[N]] = [[N]] + 1, [[PRESENT]] <-> [[NEXT]]
  // CHECK-NEXT: end
  %none = dlc.constant dense<> : tensor<0xf32>
  %sofar = dlc.loop %none {trips = "4", counter = "t"} : (tensor<0xf32>) -> tensor<?xf32>
    %value = dlc.view %y {index = "[t]"} : (tensor<4xf32>) -> tensor<f32>
    %item = dlc.view %value {index = "[]"} : (tensor<f32>) -> tensor<1xf32>
    %longer = dlc.concat %item, %sofar {axis = 0} : (tensor<1xf32>, tensor<?xf32>) -> tensor<?xf32>
  %reversed, %seen = dlc.end %longer, %value
      : (tensor<?xf32>, tensor<f32>) -> (tensor<?xf32>, tensor<?xf32>)

  // CHECK-NEXT: check [[N]] <= 100
  // CHECK-NEXT: reserve [[RESULT]]: 4 * [[N]]
  dlc.extent %reversed {axis = 0, name = "n"} : (tensor<?xf32>) -> ()
  dlc.check {left = "n", relation = "<=", right = "100", message = "too long"} : () -> ()

  // CHECK: launch {{.*}}: writes output2; reads generator
  %state = dlc.generator : tensor<2xui64>
  return %reversed, %seen, %state : tensor<?xf32>, tensor<?xf32>, tensor<2xui64>
}
