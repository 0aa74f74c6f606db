// std::filesystem::path of GCC 12 writes narrow strings as UTF-8, but reads them by the C library's
// locale, and msvcrt.dll has none for UTF-8. So the linker puts this function in the place of
// std::codecvt<wchar_t, char, std::mbstate_t>::do_in, which does that reading.
#include <windows.h>

#include <locale>

namespace lode::os {

using Outcome = std::codecvt_base::result;

Outcome read_utf8(const void* facet, std::mbstate_t& state, const char* from, const char* from_end,
                  const char*& from_next, wchar_t* to, wchar_t* to_end,
                  wchar_t*& to_next) asm("__wrap_" LODE_DO_IN);

/// A path comes whole, with room for all of it. Bytes that are no UTF-8 become U+FFFD.
Outcome read_utf8(const void* /*facet*/, std::mbstate_t& /*state*/, const char* from,
                  const char* from_end, const char*& from_next, wchar_t* to, wchar_t* to_end,
                  wchar_t*& to_next) {
  from_next = from;
  to_next = to;
  if (from == from_end) return Outcome::ok;
  if (to_end - to < from_end - from) return Outcome::partial;
  to_next += MultiByteToWideChar(CP_UTF8, 0, from, static_cast<int>(from_end - from), to,
                                 static_cast<int>(to_end - to));
  from_next = from_end;
  return Outcome::ok;
}

}  // namespace lode::os
