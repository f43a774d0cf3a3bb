#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace ballast::server::page {

// A downsampled series of values by iteration. Each point covers one window of iterations, and the
// windows double in length whenever there are too many points. `Value::Merge(later)` must combine
// two adjacent values.
template <typename Value>
class Series {
 public:
  struct Point {
    // The iterations of the first and last values that were merged into this point.
    int64_t first = 0;
    int64_t last = 0;
    Value value;
  };

  // Replaces whatever is there from `iteration` on, and leaves at most `max_points` (2 or more).
  void Add(int64_t iteration, Value value, size_t max_points) {
    DropFrom(iteration);
    Append({iteration, iteration, std::move(value)});
    while (points_.size() > max_points) {
      ++doublings_;
      for (Point& point : std::exchange(points_, {})) Append(std::move(point));
    }
  }

  // Drops the values from `iteration` on. A point cannot be split, so one that spans it is dropped.
  void DropFrom(int64_t iteration) {
    while (!points_.empty() && points_.back().last >= iteration) points_.pop_back();
    if (points_.empty()) doublings_ = 0;
  }

  const std::vector<Point>& points() const { return points_; }

 private:
  uint64_t WindowOf(int64_t iteration) const {
    return (static_cast<uint64_t>(iteration) - 1) >> doublings_;
  }

  void Append(Point point) {
    if (points_.empty() || WindowOf(points_.back().last) != WindowOf(point.first)) {
      points_.push_back(std::move(point));
      return;
    }
    points_.back().last = point.last;
    points_.back().value.Merge(point.value);
  }

  std::vector<Point> points_;
  int doublings_ = 0;
};

}  // namespace ballast::server::page
