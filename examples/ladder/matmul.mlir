// The matrix product that docs/ladder.md takes from naive loops to -O2.
func.func @main(%a: tensor<2048x2048xf32>, %b: tensor<2048x2048xf32>) -> tensor<2048x2048xf32> {
  %c = "dlc.matmul"(%a, %b)
      : (tensor<2048x2048xf32>, tensor<2048x2048xf32>) -> tensor<2048x2048xf32> loc("matmul")
  return %c : tensor<2048x2048xf32>
}
