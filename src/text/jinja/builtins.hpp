// The filters, tests, methods and functions that a template can use. Each of these throws
// InputError for a name that it does not know.
#pragma once

#include <string_view>

#include "text/jinja/value.hpp"

namespace lode::jinja {

/// `input | name(arguments)`
Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments);

/// Whether the filter `name` uses its arguments anew for each item of its input.
bool works_by_item(std::string_view name);

/// `input is name(arguments)`
bool apply_test(std::string_view name, const Value& input, const Arguments& arguments);

/// `object.name(arguments)`
Value call_method(std::string_view name, const Value& object, const Arguments& arguments);

/// `object.name`. As in Jinja, a mapping's methods hide its items of the same names.
Value attribute(const Value& object, const Value& name);

/// `name(arguments)`
Value call_function(std::string_view name, const Arguments& arguments);

/// Whether call_function knows `name`.
bool is_function(std::string_view name);

}  // namespace lode::jinja
