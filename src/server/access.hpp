// Who may use the server.
#pragma once

#include "server/http.hpp"
#include "server/server.hpp"

namespace lode {

/// Throws InputError for an empty key, and for a host beyond loopback without any key.
void check_keys(const ServerOptions& options);

/// With keys, throws 401 unless the request has one or its route is `open`.
///
/// Without keys, the danger is a web page in the user's own browser. Throws 403 for a foreign
/// Origin, and for a Host that is some other site's name, made to point here.
void check_access(const ServerOptions& options, const HttpRequest& request, bool open);

/// Empty unless the request's Origin is among `cors_origins`.
Headers cors_headers(const ServerOptions& options, const HttpRequest& request);

}  // namespace lode
