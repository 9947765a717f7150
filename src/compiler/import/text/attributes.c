// Types, attributes and locations.
#include <inttypes.h>
#include <string.h>

#include "compiler/import/text/syntax.h"

// A dictionary is searched from its start, so it must be short.
enum { MAX_DICTIONARY_ENTRIES = 64 };

static const char *element_name(DType dtype) {
    static const char *const unlike_ours[DTYPE_COUNT] = {[DTYPE_BOOL] = "i1",
                                                         [DTYPE_U8] = "ui8",
                                                         [DTYPE_U16] = "ui16",
                                                         [DTYPE_U32] = "ui32",
                                                         [DTYPE_U64] = "ui64",
                                                         [DTYPE_U4] = "ui4",
                                                         [DTYPE_U2] = "ui2",
                                                         [DTYPE_F8E4M3FN] = "f8E4M3FN",
                                                         [DTYPE_F8E4M3FNUZ] = "f8E4M3FNUZ",
                                                         [DTYPE_F8E5M2] = "f8E5M2",
                                                         [DTYPE_F8E5M2FNUZ] = "f8E5M2FNUZ",
                                                         [DTYPE_F8E8M0] = "f8E8M0FNU",
                                                         [DTYPE_F6E2M3] = "f6E2M3FN",
                                                         [DTYPE_F6E3M2] = "f6E3M2FN",
                                                         [DTYPE_F4E2M1] = "f4E2M1FN"};
    return unlike_ours[dtype] ? unlike_ours[dtype] : dtype_info(dtype)->name;
}

bool type_lists_equal(const TypeList *a, const TypeList *b) {
    bool equal = a->count == b->count;
    for (int i = 0; equal && i < a->count; i++)
        equal = a->items[i] == b->items[i];
    return equal;
}

void tensor_type_print(Text *text, const TensorType *type) {
    text_append(text, "tensor<");
    for (int d = 0; d < type->rank; d++) {
        if (type->dims[d] == DYNAMIC)
            text_append(text, "?x");
        else
            text_printf(text, "%" PRId64 "x", type->dims[d]);
    }
    text_printf(text, "%s>", element_name(type->dtype));
}

const char *tensor_type_string(Arena *arena, const TensorType *type) {
    Text text = {.arena = arena};
    tensor_type_print(&text, type);
    return text_string(&text);
}

// element-type ::= `i1` | `i8` | ... | `ui64` | `f32` | `f64`
static DType parse_element_type(Lexer *lexer) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (lex_accept(lexer, element_name(dtype)))
            return dtype;
    const char *at = lex_here(lexer);
    lex_refuse(lexer, at,
               "the element type '%s' is not supported; the types are f16, bf16, f32, f64, i1, "
               "i2 to i64, ui2 to ui64, and the 8-, 6- and 4-bit floats of ONNX",
               lex_word(lexer, "an extent or an element type"));
    return DTYPE_F32;
}

// tensor-type ::= `tensor` `<` ((digits | `?`) `x`)* element-type `>`
const TensorType *parse_tensor_type(Parser *p) {
    Lexer *lexer = &p->lexer;
    TensorType type = {0};
    if (!lex_accept(lexer, "tensor"))
        lex_expected(lexer, "a tensor type");
    lex_expect(lexer, "<");
    if (lex_peek(lexer) == '*')
        lex_refuse(lexer, lexer->at, "a tensor's rank must be known");
    while (lex_peek(lexer) == '?' || is_decimal_digit(lex_peek(lexer))) {
        if (type.rank == MAX_RANK) {
            lex_refuse(lexer, lexer->at, "a tensor may have at most %d axes", MAX_RANK);
            break;
        }
        type.dims[type.rank++] = lex_accept(lexer, "?") ? DYNAMIC : lex_count(lexer);
        if (lex_peek(lexer) == 'x')
            lexer->at++;
        else
            lex_expected(lexer, "'x' after an extent");
    }
    type.dtype = parse_element_type(lexer);
    lex_expect(lexer, ">");
    if (!table_get(&p->types, &type, sizeof type))
        table_put(&p->types, &type, sizeof type, arena_copy(lexer->arena, &type, sizeof type));
    return table_get(&p->types, &type, sizeof type);
}

// type-list ::= tensor-type (`,` tensor-type)*
void parse_type_list(Parser *p, TypeList *types) {
    do
        LIST_PUSH(p->lexer.arena, *types, parse_tensor_type(p));
    while (lex_accept(&p->lexer, ","));
}

// result-types ::= tensor-type | `(` type-list? `)`
void parse_result_types(Parser *p, TypeList *types) {
    if (!lex_accept(&p->lexer, "(")) {
        LIST_PUSH(p->lexer.arena, *types, parse_tensor_type(p));
        return;
    }
    for (int count = 0; lex_next_item(&p->lexer, ")", &count);)
        LIST_PUSH(p->lexer.arena, *types, parse_tensor_type(p));
}

// signature ::= `(` type-list? `)` `->` result-types
Signature parse_signature(Parser *p) {
    Signature signature = {0};
    if (lex_peek(&p->lexer) != '(')
        lex_expected(&p->lexer, "'(' and the operands' types");
    parse_result_types(p, &signature.inputs);
    lex_expect(&p->lexer, "->");
    parse_result_types(p, &signature.results);
    return signature;
}

// number ::= `-`? (integer | float) (`:` word)?
static void parse_number(Lexer *lexer, Attribute *attribute) {
    Span literal = lex_literal(lexer);
    bool negative = literal.length && *literal.start == '-';
    size_t end = negative;
    for (; end < literal.length && end < 18 && is_decimal_digit(literal.start[end]); end++)
        attribute->integer = attribute->integer * 10 + (literal.start[end] - '0');
    attribute->integer *= negative ? -1 : 1;
    attribute->kind = end == literal.length && end > negative ? ATTRIBUTE_INTEGER : ATTRIBUTE_OTHER;
    if (lex_accept(lexer, ":"))
        lex_word(lexer, "the number's type");
}

// other ::= (`#` | `!`)? word (`<` ... `>`)?
static void parse_other(Parser *p, Attribute *attribute) {
    Lexer *lexer = &p->lexer;
    char sigil = lex_peek(lexer);
    const char *name = sigil == '#' || sigil == '!' ? lex_name(lexer, sigil, "an attribute")
                                                    : lex_word(lexer, "an attribute");
    const Attribute *aliased = sigil == '#' ? table_get_string(&p->aliases, name) : NULL;
    if (aliased) {
        *attribute = *aliased;
        return;
    }
    attribute->kind = ATTRIBUTE_OTHER;
    if (lex_peek(lexer) == '<')
        lex_skip_group(lexer);
    if (strcmp(name, "dense_resource") == 0 || strcmp(name, "sparse") == 0)
        lex_refuse(lexer, attribute->at, "'%s' is not supported; write the data as 'dense'", name);
}

// attribute ::= string | `@` name | dense | `true` | `false` | `unit` | number | signature
//             | `[` (attribute (`,` attribute)*)? `]` | dictionary | other
Attribute *parse_attribute(Parser *p) {
    Lexer *lexer = &p->lexer;
    Attribute *attribute = ARENA_NEW(lexer->arena, Attribute, 1);
    attribute->at = lex_here(lexer);
    char first = lex_enter(lexer) ? lex_peek(lexer) : '\0';
    if (first == '"') {
        attribute->kind = ATTRIBUTE_STRING;
        attribute->string = lex_string(lexer);
    } else if (first == '@') {
        attribute->kind = ATTRIBUTE_SYMBOL;
        attribute->string = lex_name(lexer, '@', "a function");
    } else if (first == '-' || is_decimal_digit(first)) {
        parse_number(lexer, attribute);
    } else if (first == '(') {
        attribute->kind = ATTRIBUTE_SIGNATURE;
        attribute->signature = parse_signature(p);
    } else if (first == '{') {
        attribute->kind = ATTRIBUTE_DICTIONARY;
        parse_dictionary(p, &attribute->items);
    } else if (lex_accept(lexer, "[")) {
        attribute->kind = ATTRIBUTE_ARRAY;
        for (int count = 0; lex_next_item(lexer, "]", &count);)
            LIST_PUSH(lexer->arena, attribute->items, parse_attribute(p));
    } else if (lex_accept(lexer, "dense")) {
        parse_dense(p, attribute);
    } else if (lex_accept(lexer, "true") || lex_accept(lexer, "false")) {
        attribute->kind = ATTRIBUTE_INTEGER;
        attribute->integer = first == 't';
    } else if (!lex_accept(lexer, "unit")) {
        parse_other(p, attribute);
    }
    lexer->depth--;
    return attribute;
}

static const Attribute *named(const Attributes *attributes, const char *name) {
    LIST_EACH (attribute, *attributes)
        if (strcmp((*attribute)->name, name) == 0)
            return *attribute;
    return NULL;
}

// dictionary ::= `{` (entry (`,` entry)*)? `}`
// entry      ::= (word | string) (`=` attribute)?
void parse_dictionary(Parser *p, Attributes *attributes) {
    Lexer *lexer = &p->lexer;
    lex_expect(lexer, "{");
    for (int count = 0; lex_next_item(lexer, "}", &count);) {
        const char *at = lex_here(lexer);
        const char *name =
            lex_peek(lexer) == '"' ? lex_string(lexer) : lex_word(lexer, "an attribute's name");
        if (named(attributes, name))
            lex_fail(lexer, at, "the attribute '%s' is given twice", name);
        if (attributes->count == MAX_DICTIONARY_ENTRIES)
            lex_refuse(lexer, at, "a dictionary may have at most %d entries", attributes->count);
        Attribute *attribute =
            lex_accept(lexer, "=")
                ? parse_attribute(p)
                : arena_copy(lexer->arena, &(Attribute){.at = at}, sizeof(Attribute));
        attribute->name = name;
        LIST_PUSH(lexer->arena, *attributes, attribute);
    }
}

const Attribute *attribute_find(Parser *p, const Attributes *attributes, const char *name,
                                AttributeKind kind) {
    static const char *const kinds[ATTRIBUTE_OTHER + 1] = {
        [ATTRIBUTE_UNIT] = "given with no value", [ATTRIBUTE_INTEGER] = "an integer",
        [ATTRIBUTE_STRING] = "a string",          [ATTRIBUTE_SYMBOL] = "a function's @name",
        [ATTRIBUTE_DENSE] = "a dense tensor",     [ATTRIBUTE_ARRAY] = "an array",
        [ATTRIBUTE_DICTIONARY] = "a dictionary",  [ATTRIBUTE_SIGNATURE] = "a function type"};
    const Attribute *attribute = named(attributes, name);
    if (!attribute || attribute->kind == kind)
        return attribute;
    lex_fail(&p->lexer, attribute->at, "the attribute '%s' must be %s", name, kinds[kind]);
    return NULL;
}

// location ::= `loc` `(` (string (`(` ... `)`)? | `#` name | ...) `)`
void parse_optional_location(Parser *p, const char **name, const char **alias) {
    Lexer *lexer = &p->lexer;
    if (!lex_accept(lexer, "loc"))
        return;
    const char *open = lex_here(lexer);
    lex_expect(lexer, "(");
    if (lex_peek(lexer) == '#') {
        *alias = lex_name(lexer, '#', "a location");
    } else if (lex_peek(lexer) == '"') {
        const char *string = lex_string(lexer);
        if (lex_peek(lexer) != ':') // which would make it a file's name
            *name = string;
    }
    lexer->at = open;
    lex_skip_group(lexer);
}
