/* Every Check program defines test_suite(); main.c runs it. */
#ifndef FW_TESTS_MAIN_H
#define FW_TESTS_MAIN_H

#include <check.h>

#undef fail /* Check's old name for ck_abort_msg; support/context.h has a function of that name */

Suite *test_suite(void);

/* Adds a case with a timeout long enough for sanitized builds on a busy machine. */
TCase *add_case(Suite *suite, const char *name);

/* For test_suite(): ends the program so that CTest reports it skipped, not passed. */
_Noreturn void skip_program(const char *reason);

#define ASSERT_CONTAINS(text, part) \
    ck_assert_msg(strstr(text, part) != NULL, "expected \"%s\" in:\n%.3000s", part, text)

#endif
