#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace ballast::distributed {

// Forwards to a store without keeping it alive. A Gloo group holds its store for good, and uses it
// only to form. Through this one, rank 0 does not keep a socket for every other rank.
class WeakStore final : public c10d::Store {
 public:
  // A c10::weak_intrusive_ptr would not do, since it delays the store's destructor.
  explicit WeakStore(const std::shared_ptr<c10::intrusive_ptr<c10d::Store>>& store)
      : c10d::Store((*store)->getTimeout()), store_(store) {}

  c10::intrusive_ptr<c10d::Store> clone() override {
    return c10::make_intrusive<WeakStore>(Owner());
  }
  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    Lock()->set(key, value);
  }
  std::vector<uint8_t> get(const std::string& key) override { return Lock()->get(key); }
  int64_t add(const std::string& key, int64_t value) override { return Lock()->add(key, value); }
  bool deleteKey(const std::string& key) override { return Lock()->deleteKey(key); }
  bool check(const std::vector<std::string>& keys) override { return Lock()->check(keys); }
  int64_t getNumKeys() override { return Lock()->getNumKeys(); }
  void wait(const std::vector<std::string>& keys) override { Lock()->wait(keys); }
  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& timeout) override {
    Lock()->wait(keys, timeout);
  }

 private:
  std::shared_ptr<c10::intrusive_ptr<c10d::Store>> Owner() const {
    auto store = store_.lock();
    TORCH_CHECK(store, "The store was used after the rendezvous");
    return store;
  }
  c10::intrusive_ptr<c10d::Store> Lock() const { return *Owner(); }

  std::weak_ptr<c10::intrusive_ptr<c10d::Store>> store_;
};

}  // namespace ballast::distributed
