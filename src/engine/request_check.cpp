#include "engine/request_check.hpp"

#include <cmath>

#include "base/error.hpp"

namespace lode {
namespace {

void check_sampling(const Sampling& sampling) {
  const auto expect = [](bool holds, std::string_view name, std::string_view range, auto value) {
    if (!holds) reject("{} should be {}, but is {}", name, range, value);
  };
  const auto& [temperature, top_k, top_p, min_p, seed, presence, frequency, repetition, window,
               logit_bias] = sampling;
  expect(std::isfinite(temperature) && temperature >= 0, "temperature", "0 or more", temperature);
  expect(top_k >= 0, "top_k", "0 or more", top_k);
  expect(top_p >= 0 && top_p <= 1, "top_p", "from 0 to 1", top_p);
  expect(min_p >= 0 && min_p <= 1, "min_p", "from 0 to 1", min_p);
  expect(std::isfinite(presence), "presence_penalty", "finite", presence);
  expect(std::isfinite(frequency), "frequency_penalty", "finite", frequency);
  expect(std::isfinite(repetition) && repetition > 0, "repetition_penalty", "above 0", repetition);
  expect(window >= -1, "the penalties' window", "-1 or more", window);
  for (const auto& [token, bias] : logit_bias) {
    expect(bias < INFINITY, "each logit_bias", "finite or -inf", bias);
  }
}

}  // namespace

void check_request(const Request& request, const Model& model, int context) {
  model.check_prompt(request.prompt, context, request.images);
  for (const auto& [token, bias] : request.sampling.logit_bias) {
    model.check_tokens({&token, 1}, "logit_bias");
  }
  check_sampling(request.sampling);
  if (request.answered < 0 || request.answered > std::ssize(request.prompt)) {
    reject("the answer's start should be 0 to {} tokens of the prompt, but is {}",
           request.prompt.size(), request.answered);
  }
  if (request.constraint && request.stop_tokens.empty()) {
    reject("an answer that is held to a schema needs a token to end with: leave out ignore_eos");
  }
}

}  // namespace lode
