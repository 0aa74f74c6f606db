// Every quantised type's experts, at every level of instructions that this processor has.
#include "cpu/experts.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>

#include "cpu/kernels.hpp"
#include "formats/decoders.hpp"
#include "formats/grids.hpp"
#include "ops/expert_order.hpp"
#include "ops/host/arithmetic.hpp"
#include "support/random.hpp"

namespace lode::cpu {
namespace {

using Floats = std::vector<float>;
using Groups = std::vector<CodeGroup>;

Groups rounded(std::span<const float> values) {
  Groups groups(values.size() / kGroup);
  for (CodeGroup& group : groups) {
    float largest = 0;
    for (int i = 0; i < kGroup; ++i) largest = std::max(largest, std::abs(values[i]));
    const GroupRounding rounding(largest);
    for (int i = 0; i < kGroup; ++i) group.codes[i] = static_cast<int8_t>(rounding.code(values[i]));
    const auto total = [&](int first, int end) {
      return rounding.scale *
             static_cast<float>(std::accumulate(group.codes + first, group.codes + end, 0));
    };
    group.scale = rounding.scale;
    group.total = total(0, kGroup);
    group.halves[0] = total(0, kGroup / 2);
    group.halves[1] = total(kGroup / 2, kGroup);
    values = values.subspan(kGroup);
  }
  return groups;
}

template <class Decoder>
float add_group(float chain, const std::byte* row, int index, const CodeGroup& input) {
  constexpr int kGroups = Decoder::kWeights / kGroup;
  const auto* block = reinterpret_cast<const uint8_t*>(row) + index / kGroups * Decoder::kBytes;
  const int group = index % kGroups;
  int8_t codes[kGroup];
  for (int quad = 0; quad < 4; ++quad) {
    const auto both = Decoder::codes(block, group, quad, grid_words(Decoder::kGrid).data());
    std::memcpy(codes + 4 * quad, &both.low, 4);
    std::memcpy(codes + 4 * quad + 16, &both.high, 4);
  }
  for (int first = 0; first < kGroup; first += Decoder::kRun) {
    int n = 0;
    for (int i = first; i < first + Decoder::kRun; ++i) {
      n += (codes[i] - Decoder::kZero) * input.codes[i];
    }
    const int run = 2 * group + first / 16;
    chain = std::fma(static_cast<float>(n) * Decoder::scale(block, run), input.scale, chain);
    if constexpr (Decoder::kHasOffset) {
      const float total = Decoder::kRun == kGroup ? input.total : input.halves[first / 16];
      chain = std::fma(Decoder::offset(block, run), total, chain);
    }
  }
  return chain;
}

/// What ops/expert_order.hpp says.
Floats ordered_product(const Matrix& matrix, int parts, const Groups& input) {
  const int groups = matrix.columns / kGroup;
  const int patch = patch_groups(type_info(matrix.type).block_weights);
  const int part = ceil_div(ceil_div(groups, patch), std::max(parts, 1)) * patch;
  Floats out(matrix.rows);
  for (int row = 0; row < matrix.rows; ++row) {
    for (int first = 0; first < groups; first += part) {
      float chains[4] = {};
      for (int g = first; g < std::min(first + part, groups); ++g) {
        with_decoder(matrix.type, [&]<class Decoder>(Decoder) {
          if constexpr (Quantised<Decoder>) {
            float& chain = chains[parts == kOneChain ? 0 : g % 4];
            chain = add_group<Decoder>(chain, matrix.row(row), g, input[g]);
          }
        });
      }
      out[row] += (chains[0] + chains[2]) + (chains[1] + chains[3]);
    }
  }
  return out;
}

Floats ordered_expert(const std::array<Matrix, 3>& matrices, const Groups& input) {
  Floats hidden = ordered_product(matrices[0], kExpertParts, input);
  std::ranges::transform(hidden, ordered_product(matrices[1], kExpertParts, input), hidden.begin(),
                         [](float gate, float up) { return gated(gate, up); });
  return ordered_product(matrices[2], 1, rounded(hidden));
}

Floats float_product(const Matrix& matrix, const Floats& input) {
  Floats weights(matrix.columns);
  Floats out(matrix.rows);
  for (int row = 0; row < matrix.rows; ++row) {
    dequantise(matrix.type, matrix.row(row), weights);
    out[row] = host::dot(weights, input);
  }
  return out;
}

std::vector<uint32_t> bits(const Floats& values) {
  std::vector<uint32_t> words;
  for (const float value : values) words.push_back(bits_as<uint32_t>(value));
  return words;
}

/// Random experts, with random inputs and room for the outputs.
struct Layer {
  void add(const std::array<WeightType, 3>& types, int width, int hidden, int count) {
    ExpertTask& task = tasks.emplace_back();
    for (int i = 0; i < 3; ++i) {
      task.matrices[i] =
          weights
              .emplace_back(types[i], i < 2 ? hidden : width, i < 2 ? width : hidden, random.bits())
              .matrix();
    }
    std::vector<ExpertUse>& own = uses.emplace_back();
    for (int i = 0; i < count; ++i) {
      inputs.push_back(rounded(values.emplace_back(random.normals(width))));
      own.push_back({inputs.back().data(), outputs.emplace_back(width).data()});
    }
    task.uses = own;
  }

  void expect_ordered_results(std::initializer_list<int> thread_counts) {
    std::vector<Floats> expected;
    for (const ExpertTask& task : tasks) {
      for (size_t i = 0; i < task.uses.size(); ++i) {
        expected.push_back(ordered_expert(task.matrices, inputs[expected.size()]));
      }
    }
    for (const int threads : thread_counts) {
      ThreadPool pool(threads);
      for (const Level& level : supported_levels()) {
        for (Floats& output : outputs) std::ranges::fill(output, std::nanf(""));
        // The second run needs more room than the first.
        Experts experts(pool, level);
        experts.run(std::span(tasks).first(1));
        experts.run(std::span(tasks).subspan(1));
        for (size_t i = 0; i < outputs.size(); ++i) {
          ASSERT_EQ(bits(outputs[i]), bits(expected[i]))
              << level.name << ", " << threads << " threads, use " << i;
        }
      }
    }
  }

  test::Random random{7};
  std::deque<test::RandomMatrix> weights;
  std::deque<std::vector<ExpertUse>> uses;
  std::deque<Floats> values, outputs;
  std::deque<Groups> inputs;
  std::vector<ExpertTask> tasks;
};

std::vector<TypeInfo> quantised_types() {
  std::vector<TypeInfo> types;
  std::ranges::copy_if(all_weight_types(), std::back_inserter(types), &TypeInfo::quantised);
  return types;
}

class Expert : public testing::TestWithParam<TypeInfo> {
 protected:
  WeightType type = GetParam().type;
  int block = GetParam().block_weights;
  Layer layer;
};

INSTANTIATE_TEST_SUITE_P(, Expert, testing::ValuesIn(quantised_types()),
                         [](const auto& test) { return std::string(test.param.name); });

TEST_P(Expert, MultipliesInTheOrderOfAnyNumberOfParts) {
  constexpr int kRows = 12;
  for (const int blocks : {1, 2, 3, 4, 7, 10, 21}) {
    const test::RandomMatrix weights(type, kRows, blocks * block, blocks);
    Floats values = layer.random.normals(blocks * block, 1e3F);
    std::fill_n(values.begin(), kGroup, -5e3F);  // the largest sums that a group can have
    const Groups input = rounded(values);
    const Pages workspace(expert_workspace_bytes(blocks * block));
    for (const int parts : {kOneChain, 1, 2, 3}) {
      const Floats expected = ordered_product(weights.matrix(), parts, input);
      for (const Level& level : supported_levels()) {
        Floats out(kRows);
        const ExpertUse use{input.data(), out.data()};
        level.kernels->multiply_expert(weights.matrix(), parts, {&use, 1}, nullptr,
                                       workspace.data());
        ASSERT_EQ(bits(out), bits(expected))
            << level.name << ", " << blocks << " blocks in " << parts << " parts";
      }
    }
  }
}

TEST_P(Expert, KeepsToTheOrder) {
  layer.add({type, type, type}, block, block, 1);
  layer.add({type, type, type}, 3 * block, block, 3);
  layer.expect_ordered_results({1});
}

TEST_P(Expert, IsCloseToTheFloatResult) {
  layer.add({type, type, type}, 512, 256, 1);
  ThreadPool pool(1);
  Experts(pool).run(layer.tasks);

  const auto& [gate, up, down] = layer.tasks[0].matrices;
  Floats hidden = float_product(gate, layer.values[0]);
  std::ranges::transform(hidden, float_product(up, layer.values[0]), hidden.begin(),
                         [](float x, float y) { return x / (1 + std::exp(-x)) * y; });
  const Floats expected = float_product(down, hidden);
  Floats errors(expected.size());
  std::ranges::transform(layer.outputs[0], expected, errors.begin(), std::minus());
  EXPECT_LT(std::sqrt(host::dot(errors, errors) / host::dot(expected, expected)), 0.02F);
}

TEST_P(Expert, KeepsANanInItsUse) {
  layer.add({type, type, type}, 256, 256, 3);
  layer.inputs[1][5].scale = std::nanf("");
  ThreadPool pool(1);
  for (const Level& level : supported_levels()) {
    Experts(pool, level).run(layer.tasks);
    for (int use = 0; use < 3; ++use) {
      for (const float value : layer.outputs[use]) ASSERT_EQ(std::isnan(value), use == 1);
    }
  }
}

TEST(Experts, GiveTheSameBytesWithAnyThreadsUsesAndMixOfTypes) {
  using enum WeightType;
  Layer layer;
  layer.add({Q4_0, Q2_0, Q5_1}, 64, 32, 2);
  layer.add({IQ2_S, Q4_K, Q2_0}, 512, 192, 1);
  layer.add({Q2_0, Q2_0, Q2_0}, 320, 64, 0);
  layer.add({Q2_0, IQ3_S, IQ4_NL}, 256, 96, 2 * kExpertUses + 3);
  layer.add({Q8_0, IQ4_NL, Q6_K}, 160, 256, kExpertUses);
  layer.expect_ordered_results({1, 2, 3, 7});
}

TEST(Experts, GateAsTheGpuDoesOverTheWholeRange) {
  test::Random random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    // Where one value is the largest by far, the group's scale shows its last bit.
    Floats gates = random.normals(kGroup, std::exp2(static_cast<float>(trial % 12 - 3)));
    Floats ups(kGroup, 0);
    ups[trial % kGroup] = random.normal();
    Floats values(kGroup);
    for (int i = 0; i < kGroup; ++i) values[i] = gated(gates[i], ups[i]);
    using Bytes = std::array<uint8_t, sizeof(CodeGroup)>;
    for (const Level& level : supported_levels()) {
      CodeGroup group;
      level.kernels->gate_group(gates.data(), ups.data(), group);
      ASSERT_EQ(bits_as<Bytes>(group), bits_as<Bytes>(rounded(values)[0]))
          << level.name << ", gate " << gates[trial % kGroup];
    }
  }
}

}  // namespace
}  // namespace lode::cpu
