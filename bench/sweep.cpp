// sweep DEVICE SECONDS ENVFILE MODEL...
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <thread>
#include "base/stopwatch.hpp"
#include "engine/loading.hpp"
#include "model/forward.hpp"
using namespace lode;
bool quick;
struct M {
  Model model; std::unique_ptr<Device> device; std::unique_ptr<Runner> r; std::vector<Token> chain;
  int context = quick ? 64 : 4096;
  M(const std::string& dir, DeviceKind kind) : model(first(dir), ""), device(open_device(kind, 2)) {
    std::ifstream in(dir + "/chain.txt"); for (int t; in >> t;) chain.push_back(t);
    r = std::make_unique<Runner>(model, *device, Demand{.context = quick ? 4096 : 262144, .slots = 10, .rows = quick ? 128 : 4096, .pages = quick ? 100 : 1100});
    for (int s = 0; s < 9; ++s) prompt(s, s == 0 ? context : context / 4, 2048);
  }
  static std::string first(const std::string& dir) {
    std::string best;
    for (auto& e : std::filesystem::directory_iterator(dir)) { std::string n = e.path().filename(); if (n.starts_with("model") && (best.empty() || e.path() < best)) best = e.path(); }
    return best;
  }
  double prompt(int slot, int n, int rows) {
    Sequence& q = r->restart(slot, std::span(chain).subspan(1024 * slot + 100, n));
    Stopwatch w;
    while (q.unread() > 0) { int c = std::min(rows, q.unread()); r->run(Path::kPrompt, Rows{slot, c}, reading_program(r->weights())); q.position += c; }
    return w.seconds();
  }
  void reset() { r->backend().set_profiling(true); r->backend().set_profiling(false); }
  double rounds(int streams, int rows, int n) {
    const Program p = round_program(r->weights(), HeadRows::kAll, rows - 1, DraftTokens::kCommon);
    std::vector<double> times;
    for (int i = 0; i < n; ++i) {
      std::vector<Rows> spans;
      for (int s = 0; s < streams; ++s) {
        int slot = streams == 1 ? 0 : s + 1; Sequence& q = r->sequence(slot);
        q.tokens.resize(q.position);
        for (int j = 0; j < rows; ++j) q.tokens.push_back(chain[1024 * slot + 300 + i * rows + j]);
        spans.push_back({slot, rows});
      }
      Stopwatch w; r->run(Path::kDecode, spans, p); times.push_back(w.seconds());
      for (int s = 0; s < streams; ++s) {
        for (int j = 0; j < rows && !quick; ++j) if (r->backend().picks()[s * rows + j] != chain[1024 * spans[s].slot + 301 + i * rows + j]) return 1;
        ++r->sequence(spans[s].slot).position;
      }
    }
    times.erase(times.begin(), times.begin() + (quick ? 0 : 2)); std::sort(times.begin(), times.end());
    double sum = 0; size_t keep = (times.size() * 3 + 3) / 4; for (size_t i = 0; i < keep; ++i) sum += times[i];
    return sum / keep;
  }
  double time(char c) {
    reset();
    if (c == 'P') return prompt(9, context, getenv("KPR") ? atoi(getenv("KPR")) : 2048);
    return c == '1' ? rounds(1, 1, quick ? 1 : 16) : c == '4' ? rounds(1, 4, quick ? 1 : 12) : rounds(8, 3, quick ? 1 : 6);
  }
};
std::vector<std::unique_ptr<M>> models; std::map<std::string, int> kept; Stopwatch clock_; double limit; std::string envfile;
std::vector<double> timed(const std::string& classes) {
  std::vector<double> t; for (char c : classes) for (auto& m : models) t.push_back(m->time(c)); return t;
}
void set(const std::string& k, int v) { setenv(("K" + k).c_str(), std::to_string(v).c_str(), 1); }
void restore(const std::string& k) { if (kept.count(k)) set(k, kept[k]); else unsetenv(("K" + k).c_str()); }
void print(const std::string& what, const std::vector<double>& t, const std::vector<double>* base) {
  printf("%5.1f %-12s", clock_.seconds(), what.c_str());
  for (size_t i = 0; i < t.size(); ++i) base ? printf(" %+7.2f%%", 100 * (t[i] / (*base)[i] - 1)) : printf(" %8.3f", 1e3 * t[i]);
  printf("\n"); fflush(stdout);
}
std::map<std::string, std::vector<double>> bases; int since;
bool attempt(const std::string& k, const std::string& classes, std::vector<int> values) {
  if (clock_.seconds() > limit) return false;
  if (!bases.count(classes) || ++since >= 4) { since = 0; bases[classes] = timed(classes); print("base " + classes, bases[classes], nullptr); }
  const auto base = bases[classes]; double best = -0.004; bool won = false;
  for (int v : values) {
    set(k, v);
    try {
      auto t = timed(classes); print(k + "=" + std::to_string(v), t, &base);
      double gain = 0; for (size_t i = 0; i < t.size(); ++i) gain += std::log(t[i] / base[i]) / t.size();
      if (gain < best) { best = gain; kept[k] = v; won = true; bases.clear(); bases[classes] = t; }
    } catch (const std::exception& e) { printf("%s=%d: %s\n", k.c_str(), v, e.what()); }
  }
  restore(k);
  if (won) { printf("   KEPT %s=%d\n", k.c_str(), kept[k]); std::ofstream o(envfile); for (auto& [n, v] : kept) o << "export K" << n << "=" << v << "\n"; }
  return won;
}
int main(int argc, char** argv) {
  quick = std::string(argv[1]) == "cpu"; limit = atof(argv[2]); envfile = argv[3];
  for (int i = 4; i < argc; ++i) models.push_back(std::make_unique<M>(argv[i], quick ? DeviceKind::kCpu : DeviceKind::kGpu));
  timed("14"); print("start 14BP", timed("14BP"), nullptr);
  attempt("W0", "14", {8, 16}); attempt("W1", "14", {4, 12, 16});
  for (std::string c : {"4", "1", "B"}) {
    attempt("PB_" + c, c, {45, 60, 75, 100}); attempt("UB_" + c, c, {1, 3, 4});
    attempt("DT_" + c, c, {1, 3, 4}); attempt("DB_" + c, c, {1, 3, 4});
  }
  attempt("PR", "P", {4096}); attempt("MS", "P", {2}); attempt("MB", "P", {2, 4, 8});
  for (std::string c : {"4", "1"}) {
    for (int bit = 1; bit <= 1024; bit *= 2) attempt("EA_" + c, c, {(kept.count("EA_" + c) ? kept["EA_" + c] : 0) | bit});
    if (attempt("AH_" + c, c, {2, 4, 8})) { attempt("AL_" + c, c, {1, 3}); attempt("AF_" + c, c, {3, 8}); attempt("AR_" + c, c, {1}); }
  }
  attempt("W0", "14", {8, 12, 16}); attempt("W1", "14", {8, 12, 16});
  print("end 14BP", timed("14BP"), nullptr);
  for (auto& m : models) {
    m->r->backend().set_profiling(true); m->rounds(8, 3, quick ? 1 : 6);
    for (auto& s : m->r->backend().profile()) printf("%s %.1f us x%d; ", s.name.c_str(), 1e6 * s.seconds / s.calls, int(s.calls / 6));
    printf("\n");
  }
  fflush(stdout); _exit(0);
}
