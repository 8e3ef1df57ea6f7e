#include "comm/bulletin.h"

#include <sys/socket.h>

#include <cstring>

#include "comm/wait.h"

namespace brazen::comm {
namespace {

constexpr double kLastFlushSeconds = 1;

}  // namespace

Bulletin::Bulletin(int rank) : rank_(rank) {
  thread_.start([this] { step(); });
}

Bulletin::~Bulletin() {
  thread_.stop();
  const double deadline = now() + kLastFlushSeconds;
  for (Link& link : links_) {
    for (flush(link); !link.outbox.empty() && now() < deadline; flush(link)) doze(1);
  }
}

void Bulletin::connect(int peer, Descriptor socket) {
  const std::lock_guard lock(mutex_);
  links_.push_back({peer, std::move(socket)});
  for (const Entry& entry : log_) queue(links_.back(), entry);
  thread_.wake();
}

void Bulletin::post(Notice notice) {
  const std::lock_guard lock(mutex_);
  write(std::move(notice));
  thread_.wake();
}

Notice Bulletin::at(size_t index) {
  const std::lock_guard lock(mutex_);
  const auto& [header, text] = log_[index];
  return {header.topic, header.rank, header.group, header.count, text};
}

void Bulletin::write(Notice notice) {
  const Header header{rank_,        serial_++,    notice.topic,      notice.rank,
                      notice.group, notice.count, notice.text.size()};
  record({header, std::move(notice.text)}, nullptr);
}

void Bulletin::record(const Entry& entry, const Link* source) {
  if (!seen_.emplace(entry.header.author, entry.header.serial).second) return;
  for (Link& link : links_) {
    if (&link != source) queue(link, entry);
  }
  // The peers hear first, since this rank may act on the notice by exiting.
  log_.push_back(entry);
  size_ = log_.size();
  if (entry.header.topic == Topic::roll_call) {
    write({Topic::present, rank_, 0, static_cast<uint64_t>(waiting)});
  }
}

void Bulletin::queue(Link& link, const Entry& entry) {
  link.outbox.append(reinterpret_cast<const char*>(&entry.header), sizeof entry.header);
  link.outbox += entry.text;
  flush(link);
}

void Bulletin::flush(Link& link) {
  if (link.outbox.empty()) return;
  const ssize_t count =
      send(link.socket.fd(), link.outbox.data(), link.outbox.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    link.outbox.erase(0, count);
  } else if (!would_block()) {
    link.outbox.clear();  // Reading reports the loss, after the peer's last words.
  }
}

void Bulletin::read(Link& link) {
  char block[16384];
  const ssize_t count = recv(link.socket.fd(), block, sizeof block, 0);
  if (count < 0 && would_block()) return;
  if (count <= 0) {
    link.socket = Descriptor();
    write({Topic::lost, link.peer});
    return;
  }
  link.inbox.append(block, count);
  for (Header header; link.inbox.size() >= sizeof header;) {
    std::memcpy(&header, link.inbox.data(), sizeof header);
    if (link.inbox.size() - sizeof header < header.text_bytes) break;
    record({header, link.inbox.substr(sizeof header, header.text_bytes)}, &link);
    link.inbox.erase(0, sizeof header + header.text_bytes);
  }
}

void Bulletin::step() {
  std::unique_lock lock(mutex_);
  std::vector<pollfd> sockets;
  sockets.reserve(links_.size());
  for (const Link& link : links_) {
    const int events = link.outbox.empty() ? POLLIN : POLLIN | POLLOUT;
    sockets.push_back({link.socket.fd(), static_cast<short>(events)});
  }
  lock.unlock();
  thread_.poll(sockets, -1);
  lock.lock();
  for (size_t i = 0; i < sockets.size(); ++i) {
    if (sockets[i].revents == 0) continue;
    flush(links_[i]);
    read(links_[i]);
  }
}

}  // namespace brazen::comm
