// Names the shape in a picture, with the Eaves library. A picture is a text file of 16 lines of 16
// marks, where '#' is ink.
//
//     cc classify.c -leaves -o classify && ./classify shapes.onnx triangle.txt
#include <eaves.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 16, SHAPE_COUNT = 4 };
static const char *const shapes[SHAPE_COUNT] = {"circle", "square", "triangle", "cross"};

static void check(eaves_error *error) {
    if (!error)
        return;
    fprintf(stderr, "%s\n", eaves_error_message(error));
    eaves_error_free(error);
    exit(1);
}

static void read_and_show(const char *path, float pixels[SIZE * SIZE]) {
    FILE *file = fopen(path, "r");
    if (!file) {
        perror(path);
        exit(1);
    }
    for (int i = 0; i < SIZE * SIZE; i++) {
        char mark;
        if (fscanf(file, " %c", &mark) != 1) {
            fprintf(stderr, "%s: a picture is %d lines of %d marks\n", path, SIZE, SIZE);
            exit(1);
        }
        pixels[i] = mark == '#';
        printf("%c%c", mark, i % SIZE == SIZE - 1 ? '\n' : ' ');
    }
    fclose(file);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s shapes.onnx PICTURE.txt\n", argv[0]);
        return 2;
    }
    float pixels[SIZE * SIZE], probabilities[SHAPE_COUNT];
    read_and_show(argv[2], pixels);

    eaves_model *model;
    eaves_context *context;
    check(eaves_model_load(argv[1], NULL, &model));
    check(eaves_context_new(model, &context));
    if (eaves_model_input_count(model) != 1 || eaves_model_output_count(model) != 1) {
        fprintf(stderr, "%s: not a model of one input and one output\n", argv[1]);
        return 1;
    }

    // The run refuses tensors whose types or shapes are not the model's.
    eaves_tensor input = {EAVES_F32, 4, {1, 1, SIZE, SIZE}, pixels};
    eaves_tensor output = {EAVES_F32, 2, {1, SHAPE_COUNT}, probabilities};
    check(eaves_context_run(context, &input, &output));
    for (int i = 0; i < SHAPE_COUNT; i++)
        printf("%-9s %5.1f%%\n", shapes[i], 100 * probabilities[i]);

    eaves_context_free(context);
    eaves_model_free(model);
    return 0;
}
