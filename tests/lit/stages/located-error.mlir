// An error in a text file reaches stderr as a compiler's does, from every command.
// RUN: not %eaves -emit=mlir %s 2>&1 | FileCheck %s -DFILE=%s --match-full-lines --strict-whitespace
// RUN: not %eaves -emit=jit %s 2>&1 | FileCheck %s -DFILE=%s --match-full-lines --strict-whitespace
// RUN: not %eaves run %s 2>&1 | FileCheck %s -DFILE=%s --match-full-lines --strict-whitespace
// RUN: not %eaves inspect %s 2>&1 | FileCheck %s -DFILE=%s --match-full-lines --strict-whitespace

func.func @main() -> tensor<4xf32> {
  return %absent : tensor<4xf32>
//      CHECK:[[FILE]]:[[#@LINE-1]]:10: error: {{.*}}
// CHECK-NEXT:  return %absent : tensor<4xf32>
// CHECK-NEXT:         ^
}
