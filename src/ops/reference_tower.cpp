#include <algorithm>
#include <vector>

#include "ops/host/arithmetic.hpp"
#include "ops/tower_ops.hpp"

namespace lode {
namespace {

using host::part;
using host::Rows;

class ReferenceTower final : public TowerOps {
 public:
  using TowerOps::TowerOps;

  void multiply(const Matrix& weights, Rows in, Rows out) override {
    pool().run(weights.rows, [&](int column, int) {
      std::vector<float> values(weights.columns);
      dequantise(weights.type, weights.row(column), values);
      for (int row = 0; row < in.count; ++row) out[row][column] = host::dot(values, in[row]);
    });
  }

  void attend(Rows qkv, int heads, Rows out) override {
    const int d = out.width / heads;
    pool().run(qkv.count * heads, [&](int task, int) {
      const int row = task / heads;
      const int h = task % heads;
      std::vector<float> shares(qkv.count);
      for (int j = 0; j < qkv.count; ++j) {
        shares[j] = host::dot(part(qkv[row], h, d), part(qkv[j], heads + h, d)) /
                    std::sqrt(static_cast<float>(d));
      }
      host::softmax(shares);
      const std::span<float> sum = part(out[row], h, d);
      std::ranges::fill(sum, 0.0F);
      for (int j = 0; j < qkv.count; ++j) {
        host::add_scaled(sum, shares[j], part(qkv[j], 2 * heads + h, d));
      }
    });
  }
};

}  // namespace

std::unique_ptr<TowerOps> open_reference_tower(int threads) {
  return std::make_unique<ReferenceTower>(threads);
}

}  // namespace lode
