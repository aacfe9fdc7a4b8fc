/* What every test file includes: cmocka, and assertions on replayd's statuses. */
#ifndef TESTS_SUPPORT_TEST_H
#define TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <replayd/replayd.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

/* The error that tests pass to calls; the assertions below read it. */
extern _Thread_local replayd_error test_error;

#define assert_ok(call) test_expect(call, REPLAYD_OK, "", __FILE__, __LINE__)

/* The call fails with `status`, and its message contains `text`. */
#define assert_fails(call, status, text) test_expect(call, status, text, __FILE__, __LINE__)

#define assert_contains(whole, part) test_expect_text(whole, part, __FILE__, __LINE__)

void test_expect(replayd_status status, replayd_status expected, const char *text, const char *file,
                 int line);
void test_expect_text(const char *whole, const char *part, const char *file, int line);

/* $REPLAYD_TEST_SEED or a fixed number; printed, so that a failure can be repeated. */
uint64_t test_seed(void);

/* A new, empty folder, which is removed when the test program ends. */
const char *test_folder(void);

#endif
