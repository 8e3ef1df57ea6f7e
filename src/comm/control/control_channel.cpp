#include "comm/control/control_channel.h"

#include <sys/socket.h>

#include <cstring>

#include "comm/wait.h"

namespace brazen::comm {
namespace {

constexpr double kLastFlushSeconds = 1;

}  // namespace

ControlChannel::ControlChannel(int rank) : rank_(rank) {
  thread_.start([this] { step(); });
}

ControlChannel::~ControlChannel() {
  thread_.stop();
  const double deadline = now() + kLastFlushSeconds;
  for (Link& link : links_) {
    for (flush(link); !link.outbox.empty() && now() < deadline; flush(link)) back_off(1);
  }
}

void ControlChannel::connect(int peer, Descriptor socket) {
  const std::lock_guard lock(mutex_);
  links_.push_back({peer, std::move(socket)});
  for (const Entry& entry : log_) queue(links_.back(), entry);
  thread_.wake();
}

void ControlChannel::publish(ControlMessage message) {
  const std::lock_guard lock(mutex_);
  write(std::move(message));
  thread_.wake();
}

ControlMessage ControlChannel::at(size_t index) {
  const std::lock_guard lock(mutex_);
  const auto& [header, text] = log_[index];
  return {header.type, header.rank, header.group, header.count, text};
}

void ControlChannel::write(ControlMessage message) {
  const Header header{rank_,         serial_++,     message.type,       message.rank,
                      message.group, message.count, message.text.size()};
  record({header, std::move(message.text)}, nullptr);
}

void ControlChannel::record(const Entry& entry, const Link* source) {
  if (!seen_.emplace(entry.header.author, entry.header.serial).second) return;
  for (Link& link : links_) {
    if (&link != source) queue(link, entry);
  }
  // The peers hear first, since this rank may act on the message by exiting.
  log_.push_back(entry);
  size_ = log_.size();
  if (entry.header.type == MessageType::ping) {
    write({MessageType::pong, rank_, 0, static_cast<uint64_t>(waiting)});
  }
}

void ControlChannel::queue(Link& link, const Entry& entry) {
  link.outbox.append(reinterpret_cast<const char*>(&entry.header), sizeof entry.header);
  link.outbox += entry.text;
  flush(link);
}

void ControlChannel::flush(Link& link) {
  if (link.outbox.empty()) return;
  const ssize_t count =
      send(link.socket.fd(), link.outbox.data(), link.outbox.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    link.outbox.erase(0, count);
  } else if (!would_block()) {
    link.outbox.clear();  // Reading reports the loss, after the peer's last messages.
  }
}

void ControlChannel::read(Link& link) {
  char block[16384];
  const ssize_t count = recv(link.socket.fd(), block, sizeof block, 0);
  if (count < 0 && would_block()) return;
  if (count <= 0) {
    link.socket = Descriptor();
    write({MessageType::lost, link.peer});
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

void ControlChannel::step() {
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
