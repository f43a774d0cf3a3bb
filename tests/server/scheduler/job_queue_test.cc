#include "server/scheduler/job_queue.h"

#include <gtest/gtest.h>

namespace ballast::server {
namespace {

// Returns the queue's head for one worker with `slots` slots, which also serves as the pool
// version.
std::string HeadWith(int slots, JobQueue& queue) {
  const std::vector<NodeResources> nodes = {{{slots}, {slots}}};
  const JobQueue::Entry* head = queue.Head(ClusterCapacity(nodes, &NodeResources::total), slots);
  return head == nullptr ? "none" : head->job_id;
}

TEST(JobQueueTest, AJobThatWasPassedOverReturnsWhenItOrTheWorkersChange) {
  JobQueue queue;
  queue.Put({{0, 1}, "large", {4}});
  EXPECT_EQ(HeadWith(2, queue), "none");
  queue.Put({{0, 2}, "small", {1}});
  EXPECT_EQ(HeadWith(2, queue), "small");
  EXPECT_EQ(HeadWith(4, queue), "large");
  EXPECT_EQ(HeadWith(2, queue), "small");

  queue.Put({{1, 3}, "urgent", {2}});
  EXPECT_EQ(HeadWith(2, queue), "urgent");
  queue.Remove({1, 3});
  EXPECT_EQ(HeadWith(2, queue), "small");
  queue.Put({{0, 1}, "shrunk", {2}});
  EXPECT_EQ(HeadWith(2, queue), "shrunk");
  EXPECT_EQ(queue.size(), 2);
}

}  // namespace
}  // namespace ballast::server
