#pragma once

#include <cassert>
#include <functional>
#include <optional>

namespace tensorpipe {

// NOLINTBEGIN(misc-unused-using-decls): names of the classic API.
using std::bad_optional_access;
using std::in_place;
using std::in_place_t;
using std::make_optional;
using std::nullopt;
using std::nullopt_t;
using std::optional;
// NOLINTEND(misc-unused-using-decls)

}  // namespace tensorpipe
