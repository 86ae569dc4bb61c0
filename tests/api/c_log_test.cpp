// tests/python/test_c_api.py has the rest of the C API, but needs the log for itself.
#include <gtest/gtest.h>

#include "ulna/error.h"
#include "ulna/ulna.h"

TEST(CApi, MessagesGoToTheCallbackUntilItIsRemoved) {
  std::string seen;
  const auto append = [](void* user, ulna_severity severity, const char* message) {
    *static_cast<std::string*>(user) += ulna::format("{} {};", severity, message);
  };
  ASSERT_EQ(ulna_set_log_callback(append, &seen), ULNA_OK);
  ulna::log(ulna::Severity::warning, std::string_view("first part").substr(0, 5));
  ASSERT_EQ(ulna_set_log_callback(nullptr, nullptr), ULNA_OK);
  ulna::log(ulna::Severity::warning, "second");
  EXPECT_EQ(seen, "2 first;");
}
