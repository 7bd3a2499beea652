#pragma once

#include <check.h>

/* Each test program defines this, and shares main.c. */
Suite *test_suite(void);
