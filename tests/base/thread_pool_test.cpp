#include "base/thread_pool.hpp"

#include <gmock/gmock.h>

#include <latch>

#include "base/error.hpp"
#include "support/random.hpp"

namespace lode {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceOnAThreadOfItsOwn) {
  test::Random random(1);
  for (const int threads : {1, 2, 3, 4 * physical_cores()}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<int>> busy(pool.size());
    for (int job = 0; job < 500; ++job) {
      std::vector<int> calls(random.below(40));
      pool.run(static_cast<int>(calls.size()), [&](int task, int thread) {
        EXPECT_EQ(++busy.at(thread), 1);
        ++calls.at(task);
        --busy[thread];
      });
      ASSERT_THAT(calls, testing::Each(1));
    }
  }
}

TEST(ThreadPool, WakesItsThreadsAfterTheyHaveSlept) {
  ThreadPool pool(3);
  for (int job = 0; job < 3; ++job) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::latch all_running(pool.size());
    pool.run(pool.size(), [&](int, int) { all_running.arrive_and_wait(); });
  }
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.run(50,
                        [](int task, int) {
                          if (task % 7 == 3) reject("task {}", task);
                        }),
               InputError);
  std::atomic<int> sum = 0;
  pool.run(10, [&](int task, int) { sum += task; });
  EXPECT_EQ(sum, 45);
}

TEST(ThreadPool, DefaultsToThePhysicalCores) {
  EXPECT_EQ(ThreadPool(0).size(), physical_cores());
  EXPECT_THAT(physical_cores(),
              testing::AllOf(testing::Ge(1), testing::Le(std::thread::hardware_concurrency())));
}

}  // namespace
}  // namespace lode
