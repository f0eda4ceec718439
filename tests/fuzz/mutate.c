/* Changes one word of a fusion, in a way that often keeps it valid. libFuzzer's own changes, to
 * bytes, seldom get past the parser. */
#include "support/table.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* In all of these, `$` is the word that was there, and `?` is another from the text. */
static const char *const numbers[] = {
    "0",
    "1",
    "2",
    "3",
    "-1",
    "-2",
    "17",
    "64",
    "4097",
    "65536",
    "2147483648",
    "281474976710656",
    "9223372036854775807",
    "-9223372036854775808",
    "?",
};
static const char *const sizes[] = {
    "1",       "0",         "?",         "$ + ?", "$ - ?", "$ * ?",  "($ // ?)",
    "($ % ?)", "min($, ?)", "max($, ?)", "$ - 1", "2 * $", "$ // 3",
};
static const char *const values[] = {
    "?",
    "add($, ?)",
    "exp($)",
    "segment_set($)",
    "cast($, dtype=i32)",
    "cast($, dtype=f32)",
    "sub($, sum($))",
    "mul($, max($, dim=-1, keepdim=true))",
    "var($, dim=0, keepdim=true)",
    "flip($, dims=[0])",
    "permute($, dims=[1, 0])",
    "reshape($, shape=[-1])",
    "reshape($, shape=[2, -1])",
    "expand($, shape=[2, -1])",
    "slice($, dim=0, start=1)",
    "slice($, dim=-1, stop=?, step=2)",
    "slice($, dim=0, start=?, step=-1)",
    "pad($, pad_widths=[1, -1])",
    "cat($, ?, dim=-1)",
    "matmul($, ?)",
    "index_select($, iota(3), dim=0)",
    "gather($, cast($, dtype=i64), dim=0)",
    "scatter($, cast($, dtype=i32), $, dim=0)",
    "index_copy($, iota(2), 1, dim=0)",
};

typedef struct {
    const char *text;
    size_t length;
} Word;

static bool in_word(uint8_t c) { return isalnum(c) || c == '_'; }

/* A number or a name, but not an op or an attribute. It is empty if none is found. */
static Word pick_word(const uint8_t *data, size_t size, uint64_t *draws) {
    for (int attempt = 0; size > 0 && attempt < 20; attempt++) {
        size_t begin = hash_word(++*draws) % size, end = begin;
        if (!in_word(data[begin]) || (begin > 0 && in_word(data[begin - 1]))) continue;
        while (end < size && in_word(data[end])) end++;
        if (end == size || strchr(",)]|\n", data[end]))
            return (Word){(const char *)data + begin, end - begin};
    }
    return (Word){(const char *)data, 0};
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    uint64_t draws = (uint64_t)seed << 32, choice = hash_word(draws);
    Word word = pick_word(data, size, &draws);
    if (word.length == 0 || seed % 4 == 0) return LLVMFuzzerMutate(data, size, most);
    const char *form = isdigit(*word.text)   ? numbers[choice % COUNT_OF(numbers)]
                       : isupper(*word.text) ? sizes[choice % COUNT_OF(sizes)]
                                             : values[choice % COUNT_OF(values)];
    char *bytes;
    size_t length, begin = (size_t)(word.text - (const char *)data);
    FILE *text = open_memstream(&bytes, &length);
    if (!text) return size;
    fwrite(data, 1, begin, text);
    for (; *form; form++) {
        Word part = *form == '$'   ? word
                    : *form == '?' ? pick_word(data, size, &draws)
                                   : (Word){form, 1};
        fwrite(part.text, 1, part.length, text);
    }
    fwrite(word.text + word.length, 1, size - begin - word.length, text);
    fclose(text);
    if (length <= most) memcpy(data, bytes, length);
    free(bytes);
    return length <= most ? length : LLVMFuzzerMutate(data, size, most);
}
