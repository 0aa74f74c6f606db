#include "server/errors.hpp"

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "engine/errors.hpp"

namespace lode {
namespace {

const char* type_of(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

}  // namespace

HttpError HttpError::current() {
  try {
    throw;
  } catch (const HttpError& error) {
    return error;
  } catch (const InputError& error) {
    return {400, error.what()};
  } catch (const BusyError& error) {
    return {409, error.what()};
  } catch (const UnavailableError& error) {
    log_warning("{}", error.what());
    return {503, error.what()};
  } catch (const std::exception& error) {
    log_warning("a request failed: {}", error.what());
    return {500, error.what()};
  }
}

Json HttpError::to_json() const {
  Json error = {{"type", type_of(status_)}};
  if (!code_.empty()) error["code"] = code_;
  if (!field_.empty()) error["param"] = field_;
  error["message"] = what();
  return {{"type", "error"}, {"error", std::move(error)}};
}

std::string HttpError::body() const { return dump_json(to_json()); }

}  // namespace lode
