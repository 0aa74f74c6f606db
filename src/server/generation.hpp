// Runs a query, and sends its reply.
#pragma once

#include "server/query.hpp"
#include "server/reply.hpp"
#include "server/routes.hpp"

namespace lode {

/// Whatever is wrong with the query is thrown before a stream begins.
void answer(const Exchange& exchange, Query query, ReplyWriter& writer);

}  // namespace lode
