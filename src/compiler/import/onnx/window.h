// The geometry of a sliding window, shared by convolutions and pools. The input is
// [batch, channel, spatial...].
#ifndef EAVES_COMPILER_IMPORT_ONNX_WINDOW_H
#define EAVES_COMPILER_IMPORT_ONNX_WINDOW_H

#include "compiler/import/onnx/operator.h"

enum {
    MAX_SPATIAL = 4,
    MAX_WINDOW = 1 << 24, // of a kernel extent, a stride, a dilation or a pad
};

typedef enum AutoPad { AUTO_NOT_SET, AUTO_VALID, AUTO_SAME_UPPER, AUTO_SAME_LOWER } AutoPad;

typedef struct WindowAxis {
    int64_t kernel, stride, dilation;
    Expr before, after; // the padding that the model asks for
    Expr count;         // of windows; set by window_place
    Expr overhang;      // how far the last one may reach past the padding; likewise
} WindowAxis;

typedef struct Window {
    int rank;
    AutoPad auto_pad;
    bool pools; // it is a pool's, with which ONNX Runtime is more lenient
    WindowAxis axes[MAX_SPATIAL];
} Window;

// From the first tap to the last, both included.
static inline int64_t window_span(const WindowAxis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

// Where a tap of a window lies on the padded axis.
static inline Expr window_position(const WindowAxis *axis, Expr window, Expr tap) {
    return expr_add(expr_mul_int(window, axis->stride), expr_mul_int(tap, axis->dilation));
}

// Reads a list attribute of `count` values from `least` to MAX_WINDOW. They default to `least`.
void window_attribute(Call *c, const char *name, int count, int64_t least, int64_t *values);

// Reads the node's attributes. The kernel's shape is the filter's, unless that is NULL.
Window window_read(Call *c, const Node *filter);
// Likewise, with the kernel given.
Window window_with_kernel(Call *c, Ints kernel);
// Works out automatic padding, and how many windows fit on `x`.
void window_place(Call *c, Window *window, const Node *x, bool ceil_mode);

// Adds the windows' positions, and then the kernel's axes, to a domain that has two axes so far.
void window_extend_domain(Builder *b, const Window *window, Shape *domain);
// `x`, padded with `fill`, over such a domain. `channel` is written in the domain's axes.
Node *window_view(Builder *b, const Window *window, Node *x, double fill, const Shape *domain,
                  Expr channel);

// The number of groups, which must divide the first axis of operand 1.
int64_t window_groups(Call *c);

// A convolution sums over the last rank + 1 axes of [batch, output, window..., tap..., channel].
typedef struct Convolution {
    Shape domain;
    Node *filter; // over the domain
    Expr channel; // of the input, in the domain's axes
} Convolution;

Convolution window_convolution(Call *c, const Window *window, const Node *x, Node *filter,
                               int64_t groups);
Node *window_convolve(Call *c, const Window *window, Node *x, Node *filter, int64_t groups);

#endif
