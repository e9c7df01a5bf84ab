// An hls::stream that logs each read (-1) and write (1), in order, to trace.txt.
#pragma once

#include <deque>
#include <fstream>
#include <string>

namespace hls {

static std::ofstream trace("trace.txt");

template <class T> class stream {
  public:
    stream(const std::string name = "") : name(name) {}
    bool empty() { return items.empty(); }
    size_t size() { return items.size(); }

    T read() {
        trace << name << " -1\n";
        const T item = items.at(0);
        items.pop_front();
        return item;
    }

    void write(const T &item) {
        trace << name << " 1\n";
        items.push_back(item);
    }

  private:
    const std::string name;
    std::deque<T> items;
};

} // namespace hls
