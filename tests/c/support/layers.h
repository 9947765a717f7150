// Layers of a network, written over the builder, for tests of the back end.
#ifndef EAVES_TESTS_LAYERS_H
#define EAVES_TESTS_LAYERS_H

#include "support/graph_fixture.h"

typedef struct Window {
    int size, stride, pad;
} Window;

// On [n, c, h, w], with random weights and a bias.
Node *layer_conv(Fixture *f, Node *x, int outputs, int groups, Window window);
Node *layer_pool(Fixture *f, Node *x, Op op, Window window);
// With random weights and a bias.
Node *layer_dense(Fixture *f, Node *x, int outputs);
Node *layer_relu(Fixture *f, Node *x);
Node *layer_gelu(Fixture *f, Node *x);
Node *layer_softmax(Fixture *f, Node *x, int axis);
Node *layer_norm(Fixture *f, Node *x, AxisSet axes);
// On [batch, length, width].
Node *layer_attention(Fixture *f, Node *x, int heads);

#endif
