// Text from a file, which may hold any bytes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ulna {

// The bytes of the first character, or 0 if it isn't UTF-8.
size_t character_size(std::string_view text);
// With control characters, and bytes that aren't UTF-8, spelled as \xNN. Doing it twice changes nothing more.
std::string printable(std::string_view text);
// Without a UTF-8 byte-order mark.
std::string_view without_mark(std::string_view text);
// Without blanks around the items, or empty ones.
std::vector<std::string> split_list(std::string_view text, char separator = ',');

}  // namespace ulna
