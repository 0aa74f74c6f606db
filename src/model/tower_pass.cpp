// The tower's forward pass, over a row for each patch. With ln a LayerNorm, and a bias after every
// matrix:
//
//     x = kernel pixels + the table of positions, stretched over the image
//     x += out attention(qkv ln(x))         x += down gelu_tanh(up ln(x))        in each block
//     vector = merger_down gelu(merger_up (ln(x) of a cell's patches, end to end))
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "model/tower.hpp"
#include "ops/host/arithmetic.hpp"
#include "ops/host/rope.hpp"
#include "ops/tower_ops.hpp"

namespace lode {
namespace {

using host::OwnedRows;
using host::part;
using host::Rows;
using Affine = Tower::Affine;

constexpr int kMerge = TowerConfig::kMerge;
constexpr float kRopeBase = 10000;
/// Rows that go through a feed-forward network together, which bounds its memory.
constexpr int kNetworkRows = 2048;

float gelu(float x) { return 0.5F * x * (1 + std::erf(x / std::numbers::sqrt2_v<float>)); }

/// tanh(u) is 2 σ(2u) - 1.
float gelu_tanh(float x) {
  constexpr float kRootOfEightOverPi = 1.5957691F;
  return x * host::sigmoid(kRootOfEightOverPi * (x + 0.044715F * x * x * x));
}

class Pass {
 public:
  Pass(const TowerConfig& config, image::Size grid, TowerOps& ops)
      : config_(config), grid_(grid), ops_(ops) {}

  int rows() const { return static_cast<int>(grid_.area()) * kMerge * kMerge; }

  void embed(const Tower::Weights& weights, const image::Picture& picture, Rows x) {
    // A still image is both frames of a video, so their kernels add.
    std::vector<float> kernel = weights.frames[0]->floats();
    host::add_scaled(kernel, 1, weights.frames[1]->floats());
    const OwnedRows pixels(x.count, static_cast<int>(kernel.size()) / x.width);
    for_each_row(x, [&](int row) { cut_out(picture, patch_of(row), pixels[row]); });
    const auto* const bytes = reinterpret_cast<const std::byte*>(kernel.data());
    ops_.multiply({bytes, WeightType::F32, x.width, pixels.width}, pixels, x);

    const std::vector<float> bias = weights.patch_bias->floats();
    const std::vector<float> table = weights.positions->floats();
    for_each_row(x, [&](int row) {
      host::add_scaled(x[row], 1, bias);
      const auto [y, column] = patch_of(row);
      for (const auto [i, down] : neighbours(y, grid_.height)) {
        for (const auto [j, across] : neighbours(column, grid_.width)) {
          const Vector entry = part(Vector(table), i * config_.table_side + j, x.width);
          host::add_scaled(x[row], down * across, entry);
        }
      }
    });
  }

  void attention(const Tower::Block& block, Rows x) {
    const OwnedRows qkv = project(block.qkv, normalised(block.attention_norm, x));
    turn(qkv);
    const OwnedRows mixed(x.count, x.width);
    ops_.attend(qkv, config_.heads, mixed);
    host::add_scaled(x.all(), 1, project(block.out, mixed).all());
  }

  /// sum += down activate(up in)
  void feed_forward(const Affine& up, float (*activate)(float), const Affine& down, Rows in,
                    Rows sum) {
    for (int first = 0; first < in.count; first += kNetworkRows) {
      const int count = std::min(kNetworkRows, in.count - first);
      const OwnedRows hidden = project(up, in.slice(first, count));
      for_each_row(hidden, [&](int row) {
        for (float& value : hidden[row]) value = activate(value);
      });
      host::add_scaled(sum.slice(first, count).all(), 1, project(down, hidden).all());
    }
  }

  OwnedRows normalised(const Affine& norm, Rows x) {
    const std::vector<float> gains = norm.weight->floats();
    const std::vector<float> bias = norm.bias->floats();
    OwnedRows out(x.count, x.width);
    for_each_row(x, [&](int row) {
      const auto mean =
          static_cast<float>(std::accumulate(x[row].begin(), x[row].end(), 0.0) / x.width);
      std::ranges::transform(x[row], out[row].begin(), [&](float value) { return value - mean; });
      host::rms(out[row], gains, config_.epsilon, out[row]);
      host::add_scaled(out[row], 1, bias);
    });
    return out;
  }

 private:
  struct Patch {
    int y, x;
  };

  struct Neighbour {
    int index;
    float share;
  };

  template <class Body>
  void for_each_row(Rows rows, const Body& body) {
    ops_.pool().run(rows.count, [&](int row, int) { body(row); });
  }

  /// The rows take the cells in reading order, and so the patches within a cell.
  Patch patch_of(int row) const {
    const int cell = row / (kMerge * kMerge);
    return {cell / grid_.width * kMerge + row / kMerge % kMerge,
            cell % grid_.width * kMerge + row % kMerge};
  }

  /// By channel, and then row by row.
  void cut_out(const image::Picture& picture, Patch patch, std::span<float> out) const {
    const int side = config_.patch;
    auto next = out.begin();
    for (int c = 0; c < image::Picture::kChannels; ++c) {
      for (int i = 0; i < side * side; ++i) {
        const uint8_t* pixel = picture.at(patch.y * side + i / side, patch.x * side + i % side);
        const float value = pixel[c];
        *next++ = (value / 255 - config_.mean[c]) / config_.deviation[c];
      }
    }
  }

  /// The table's entries on both sides of a patch, along an axis of so many cells. The first and
  /// the last patch lie on the first and the last entry.
  std::array<Neighbour, 2> neighbours(int patch, int cells) const {
    const int last = config_.table_side - 1;
    const double place = static_cast<double>(patch) * last / (cells * kMerge - 1);
    const auto before = static_cast<int>(place);
    const auto beyond = static_cast<float>(place - before);
    return {{{before, 1 - beyond}, {std::min(before + 1, last), beyond}}};
  }

  OwnedRows project(const Affine& layer, Rows in) {
    const Matrix weights = layer.weight->matrix();
    const std::vector<float> bias = layer.bias->floats();
    OwnedRows out(in.count, weights.rows);
    ops_.multiply(weights, in, out);
    for_each_row(out, [&](int row) { host::add_scaled(out[row], 1, bias); });
    return out;
  }

  /// Half the pairs of each query and key turn by the patch's row, and half by its column.
  void turn(Rows qkv) {
    const int d = config_.width / config_.heads;
    const host::Rope rope = host::Rope::over_plane(d, kRopeBase);
    for_each_row(qkv, [&](int row) {
      const auto [y, x] = patch_of(row);
      std::vector<float> turns(d);
      rope.find_turns({0, y, x}, turns);
      for (int h = 0; h < 2 * config_.heads; ++h) rope.apply(turns, part(qkv[row], h, d));
    });
  }

  const TowerConfig& config_;
  image::Size grid_;
  TowerOps& ops_;
};

}  // namespace

void Tower::advance(Image& image, TowerOps& ops) const {
  Pass pass(config_, image.grid, ops);
  std::vector<float> patches = image.patches;
  patches.resize(host::product(pass.rows(), config_.width));
  const Rows x{patches.data(), pass.rows(), config_.width};

  if (image.steps == 0) {
    pass.embed(weights_, image.pixels, x);
    image.pixels = {};
  } else if (image.steps <= config_.blocks) {
    const Block& block = weights_.blocks[image.steps - 1];
    pass.attention(block, x);
    pass.feed_forward(block.up, gelu_tanh, block.down, pass.normalised(block.ffn_norm, x), x);
  } else {
    const int cells = image.positions();
    const OwnedRows normalised = pass.normalised(weights_.merger_norm, x);
    std::vector<float> vectors(host::product(cells, config_.output_width));
    pass.feed_forward(weights_.merger_up, gelu, weights_.merger_down,
                      {normalised.data, cells, x.width * kMerge * kMerge},
                      {vectors.data(), cells, config_.output_width});
    image.vectors = std::move(vectors);
    patches = std::vector<float>();
  }
  image.patches = std::move(patches);
  ++image.steps;
}

}  // namespace lode
