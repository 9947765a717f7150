// Building a model's code under AddressSanitizer or UndefinedBehaviorSanitizer.
#ifndef EAVES_ENGINE_TOOLCHAIN_SANITIZER_H
#define EAVES_ENGINE_TOOLCHAIN_SANITIZER_H

#include "engine/toolchain/cc.h"

typedef enum Sanitizer { SANITIZE_ADDRESS = 1, SANITIZE_UNDEFINED = 2 } Sanitizer;

// Adds the flags for a set of Sanitizer to the compiler's command, and so to its identity. The code
// that it then builds loads only where the sanitizers' runtimes are.
MUST_USE bool sanitizer_add_flags(CCompiler *cc, unsigned sanitizers, Diag *diag);

#endif
